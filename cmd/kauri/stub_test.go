package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/zerocopy"
)

// startStub stands in for a broker in a state that is hard to bring about. It
// has one partition, t-0, with offsets 0 to 9, and coordinates everything.
func startStub(t *testing.T, apis ...wire.API) (address string) {
	const host = "127.0.0.1"
	listener := listenLocally(t)
	port := int32(listener.Addr().(*net.TCPAddr).Port)
	return serveAPIs(t, listener, append(apis,
		wire.Answer(4, 4, func(*wire.Call, *kmsg.MetadataRequest) *kmsg.MetadataResponse {
			return &kmsg.MetadataResponse{
				Brokers: []kmsg.MetadataResponseBroker{{Host: host, Port: port}},
				Topics:  []kmsg.MetadataResponseTopic{{Topic: new("t"), Partitions: make([]kmsg.MetadataResponseTopicPartition, 1)}},
			}
		}),
		wire.Answer(0, 0, func(*wire.Call, *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
			return &kmsg.FindCoordinatorResponse{Host: host, Port: port}
		}),
		wire.Answer(2, 2, func(_ *wire.Call, q *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
			answers := make([]kmsg.ListOffsetsResponseTopicPartition, 1)
			if q.Topics[0].Partitions[0].Timestamp == admin.ListEnd {
				answers[0].Offset = 10
			}
			return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "t", Partitions: answers}}}
		}))...)
}

func serveAPIs(t *testing.T, listener net.Listener, apis ...wire.API) (address string) {
	server := wire.NewServer(wire.Config{
		Logger: slog.New(slog.DiscardHandler), MaxConnections: 100, MaxRequestBytes: 1 << 20, MaxBytesInFlight: 1 << 24, IdleTime: time.Minute, APIs: apis,
	})
	server.Serve("stub", listener)
	t.Cleanup(server.Close)
	return listener.Addr().String()
}

func runAt(t *testing.T, address, input string, args ...string) (output string, err error) {
	var printed strings.Builder
	root := rootCommand()
	root.SetArgs(append(args, "--brokers", address))
	root.SetIn(strings.NewReader(input))
	root.SetOut(&printed)
	root.SetErr(&printed)
	ctx, cancel := context.WithTimeout(t.Context(), testPatience)
	defer cancel()
	if err = root.ExecuteContext(ctx); err != nil {
		printError(root, err)
	}
	return printed.String(), err
}

func wantFailure(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v; want an error with %q", err, part)
		}
	}
}

func TestConsumeStopsInACompactedGap(t *testing.T) {
	address := startStub(t, wire.Defer(4, 4, func(*wire.Call, *kmsg.FetchRequest) wire.Wait {
		time.Sleep(10 * time.Millisecond)
		nothing := &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{
			Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 10, LastStableOffset: 10}},
		}}}
		return func(context.Context) wire.Reply {
			return wire.Reply{Message: nothing, Records: make([]*zerocopy.Range, 1)}
		}
	}))
	if output, err := runAt(t, address, "", "consume", "t"); output != "" || err != nil {
		t.Errorf("got %q, %v; want nothing", output, err)
	}
}

func TestABrokersWordsStayText(t *testing.T) {
	address := startStub(t, wire.Answer(4, 4, func(*wire.Call, *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
		return &kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{{
			Topic: "t", ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: new("no\x1b[2J\nway"),
		}}}
	}))
	output, _ := runAt(t, address, "", "topic", "create", "t")
	wantFailure(t, errors.New(output), `no\x1b[2J\nway (POLICY_VIOLATION)`)
}

func TestDamageAndALostLeaderSayWhereToLook(t *testing.T) {
	wantFailure(t, admin.Cannot(kerr.LeaderNotAvailable, "read"), "the broker's log")
	batch, err := record.Encode(0, record.Options{}, record.Record{Value: []byte("value")})
	check(t, err)
	batch[len(batch)-2] ^= 1
	read, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: batch}, kgo.DefaultDecompressor(), nil)
	wantFailure(t, admin.Cannot(read.Err, "read"), "logdump verify")
}

func TestAnOldBrokerHasNoSuchGroup(t *testing.T) {
	address := startStub(t, wire.Answer(0, 0, func(*wire.Call, *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
		return &kmsg.DescribeGroupsResponse{Groups: []kmsg.DescribeGroupsResponseGroup{{Group: "g", State: "Dead"}}}
	}))
	_, err := runAt(t, address, "", "group", "describe", "g")
	wantFailure(t, err, `there is no group "g"`)
}

func TestDeliveryGivesUpOnASilentBroker(t *testing.T) {
	address := startStub(t, wire.Defer(3, 3, func(*wire.Call, *kmsg.ProduceRequest) wire.Wait {
		return func(context.Context) wire.Reply { return wire.Reply{} }
	}))
	d, err := (&cluster{address: address}).newDelivery(200*time.Millisecond, kgo.MaxBufferedRecords(2))
	check(t, err)
	for number := range int64(5) {
		d.send(number+3, &kgo.Record{Topic: "t"})
	}
	_, err = d.finish()
	wantFailure(t, err, "line 3: no acknowledgement in 200ms", "disk may be full", "kauri cluster status", "0 records were acknowledged", "may have been stored")
}

func TestDeliverySaysThatADiskMayBeFull(t *testing.T) {
	address := startStub(t, wire.Answer(3, 3, func(*wire.Call, *kmsg.ProduceRequest) *kmsg.ProduceResponse {
		return &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{
			Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.KafkaStorageError.Code}},
		}}}
	}))
	d, err := (&cluster{address: address}).newDelivery(testPatience, kgo.RecordRetries(1))
	check(t, err)
	d.send(1, &kgo.Record{Topic: "t"})
	_, err = d.finish()
	wantFailure(t, err, "disk is full or sick", "kauri cluster status")
}

func TestAbortEndsAHangingTransaction(t *testing.T) {
	markers := make(chan kmsg.WriteTxnMarkersRequestMarker, 1)
	address := startStub(t,
		wire.Answer(0, 0, func(*wire.Call, *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
			return &kmsg.DescribeProducersResponse{Topics: []kmsg.DescribeProducersResponseTopic{{
				Topic: "t", Partitions: []kmsg.DescribeProducersResponseTopicPartition{{
					ActiveProducers: []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
						{ProducerID: 6, CurrentTxnStartOffset: -1},
						{ProducerID: 7, ProducerEpoch: 2, CoordinatorEpoch: -1, CurrentTxnStartOffset: 4},
					},
				}},
			}}}
		}),
		wire.Answer(0, 0, func(*wire.Call, *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
			return &kmsg.ListTransactionsResponse{}
		}),
		wire.Answer(1, 1, func(_ *wire.Call, q *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
			markers <- q.Markers[0]
			return &kmsg.WriteTxnMarkersResponse{Markers: []kmsg.WriteTxnMarkersResponseMarker{{
				ProducerID: 7, Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{{
					Topic: "t", Partitions: make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, 1),
				}},
			}}}
		}))

	const want = `{"topic":"t","partition":0,"offset":4,"producer_id":7,"producer_epoch":2,"last_timestamp":0,"hanging":true}` + "\n"
	if output, err := runAt(t, address, "", "txn", "list", "--open", "--json"); output != want || err != nil {
		t.Errorf("got %s, %v; want %s", output, err, want)
	}
	if _, err := runAt(t, address, "", "txn", "abort", "t", "--partition", "0", "--offset", "4"); err != nil {
		t.Fatal(err)
	}
	if m := <-markers; m.Committed || m.ProducerID != 7 || m.ProducerEpoch != 2 || m.CoordinatorEpoch != 0 {
		t.Errorf("the marker is %+v", m)
	}
}

func TestAFencedBrokerIsNotHealthy(t *testing.T) {
	address := serveAPIs(t, listenLocally(t), wire.Answer(4, 4, func(*wire.Call, *kmsg.MetadataRequest) *kmsg.MetadataResponse {
		return &kmsg.MetadataResponse{ControllerID: 1, Brokers: []kmsg.MetadataResponseBroker{{NodeID: 2, Host: "127.0.0.1"}}}
	}))
	_, err := runAt(t, address, "", "health")
	wantFailure(t, err, "answers, but does not serve")
}
