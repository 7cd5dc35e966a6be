package broker_test

import (
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
)

// served returns an empty request in every version that the broker advertises.
func served(c client) (requests []kmsg.Request) {
	for _, api := range ask[*kmsg.ApiVersionsResponse](c, new(kmsg.ApiVersionsRequest)).ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			request := kmsg.RequestForKey(api.ApiKey)
			request.SetVersion(version)
			if produce, ok := request.(*kmsg.ProduceRequest); ok {
				produce.Acks = 1
			}
			requests = append(requests, request)
		}
	}
	return requests
}

func TestEveryAdvertisedVersionIsAnsweredInItsLayout(t *testing.T) {
	r := startRig(t)
	r.findCoordinators()
	for _, request := range served(r.client) {
		ask[kmsg.Response](r.client, request)
	}
}

func seedRequests() []kmsg.Request {
	x := transactor{name: "x", second: true}
	protocols := []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte{0, 0, 0, 0, 0, 0}}}
	setting := kmsg.IncrementalAlterConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}},
	}
	return []kmsg.Request{
		production("t", 0, sequenced(1, 0, 0, "v")), x.request(0, "k", "v"), fetching("t", 0), listing("t", -3),
		creation("u", 2, "cleanup.policy=compact"), committing("g", 1), fetchingOffset("g", true),
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 3}}},
		&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}},
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{setting}},
		&kmsg.JoinGroupRequest{Version: 5, Group: "g", InstanceID: new("i"), SessionTimeoutMillis: 9000, ProtocolType: "consumer", Protocols: protocols},
		&kmsg.SyncGroupRequest{Version: 3, Group: "g", InstanceID: new("i"), Generation: 1},
		&kmsg.LeaveGroupRequest{Version: 3, Group: "g", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("i")}}},
		&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "h", MemberID: "m", SubscribedTopicRegex: new("t.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}},
		&kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 1000},
		&kmsg.EndTxnRequest{Version: 5, TransactionalID: "x"},
		&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}}}}},
	}
}

// FuzzRequests sends two requests to a new broker, which must then still serve,
// stop cleanly, and start again on what they left.
func FuzzRequests(f *testing.F) {
	slow.Test(f)
	settings := []string{"max.partitions=20", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0"}
	seeds := seedRequests()
	body := func(request kmsg.Request) []byte { return wiretest.Frame(request, 1)[4:] }
	for i, request := range seeds {
		f.Add(body(request), body(seeds[(i+1)%len(seeds)]))
	}
	all := served(startRig(f).client)
	for i := 0; i < len(all); i += 2 {
		f.Add(body(all[i]), body(all[len(all)-1-i]))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := startRig(t, settings...)
		r.create("t", 2)
		r.findCoordinators()
		r.produce("t", batchOf("v"))
		for _, frame := range [][]byte{first, second} {
			c := dial(t, r.broker.Addr())
			c.SendBytes(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
			_ = c.Conn.(*net.TCPConn).CloseWrite() // which ends any wait; the broker may have hung up first
			must(t, c.SetReadDeadline(time.Now().Add(wiretest.Patience)))
			if _, err := io.Copy(io.Discard, c); isTimeout(err) {
				t.Fatal("the connection hangs")
			}
		}
		r.restart()
		for _, topic := range r.metadata() {
			for _, p := range topic.Partitions {
				wantCode(t, *topic.Topic, p.ErrorCode, nil)
			}
		}
		r.committedOffset("g", false)
	})
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// stringsIn finds the strings below v. It gives each empty list an element and
// each null string a value, so that none is left out.
func stringsIn(v reflect.Value) (found []reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return []reflect.Value{v}
	case kind == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return stringsIn(v.Elem())
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		return stringsIn(v.Index(0))
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				found = append(found, stringsIn(value)...)
			}
		}
	}
	return found
}

// withALongestString gives the newest version of each API, and each of the sound
// requests, once for every string that it has.
func withALongestString(c client) iter.Seq[kmsg.Request] {
	newest := map[int16]int16{}
	all := served(c)
	for _, request := range all {
		newest[request.Key()] = request.GetVersion()
	}
	requests := seedRequests()
	for _, request := range all {
		// Later versions of these two name topics by id.
		byName := request.GetVersion() == 12 && request.Key() <= int16(kmsg.Fetch)
		if request.GetVersion() == newest[request.Key()] || byName {
			requests = append(requests, request)
		}
	}
	return func(yield func(kmsg.Request) bool) {
		for _, request := range requests {
			if request.GetVersion() == 0 {
				request.SetVersion(newest[request.Key()])
			}
			for _, text := range stringsIn(reflect.ValueOf(request)) {
				was := text.String()
				text.SetString(wiretest.Longest)
				if !yield(request) {
					return
				}
				text.SetString(was)
			}
		}
	}
}

func TestTheLongestStringIsAnsweredAndALongerOneIsNot(t *testing.T) {
	r := startRigWithTopic(t, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "group.initial.rebalance.delay.ms=0")
	r.findCoordinators()
	refused := 0
	for request := range withALongestString(r.client) {
		ask[kmsg.Response](r.client, request)
		if frame := wiretest.Overlong(request); frame != nil {
			c := dial(t, r.broker.Addr())
			c.SendBytes(frame)
			if _, err := c.Read(make([]byte, 1)); err == nil || isTimeout(err) {
				t.Errorf("%T v%d: the connection stays open: %v", request, request.GetVersion(), err)
			}
			refused++
		}
	}
	if refused < 100 {
		t.Errorf("only %d strings were tried", refused)
	}
	r.restart()
	wantCode(t, "the groups' log", r.committedOffset("g", false).ErrorCode, nil)
	for _, request := range served(r.client) {
		ask[kmsg.Response](r.client, request)
	}
}
