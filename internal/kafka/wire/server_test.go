package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
	"github.com/kauri/kauri/zerocopy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, adjust func(*Config), apis ...API) (*Server, string) {
	t.Helper()
	config := Config{
		APIs: apis, Logger: slog.New(slog.DiscardHandler),
		MaxConnections: 100, MaxRequestBytes: 100 << 20, MaxBytesInFlight: 8 << 20, IdleTime: time.Hour,
	}
	if adjust != nil {
		adjust(&config)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := NewServer(config)
	s.Serve("PLAINTEXT", listener)
	t.Cleanup(s.Close)
	return s, listener.Addr().String()
}

func produceOf(bytes int) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, bytes)}}},
	}}
}

// producing answers each Produce once wait returns.
func producing(begun func(), wait func(context.Context)) API {
	return Defer(3, 13, func(*Call, *kmsg.ProduceRequest) Wait {
		begun()
		return func(ctx context.Context) Reply {
			wait(ctx)
			return Reply{Message: kmsg.NewPtrProduceResponse()}
		}
	}).UpTo(100 << 20).Pipelined()
}

var acceptAll = producing(func() {}, func(context.Context) {})

func ping(c *wiretest.Client) {
	wiretest.Ask[*kmsg.ApiVersionsResponse](c, new(kmsg.ApiVersionsRequest))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(wiretest.Patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

func TestNewerApiVersionsIsToldToTryAgain(t *testing.T) {
	_, address := start(t, nil, acceptAll)
	c := wiretest.Dial(t, address)
	c.Send(&kmsg.ApiVersionsRequest{Version: 99})
	got := wiretest.Receive[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 0})
	if got.ErrorCode != 35 || len(got.ApiKeys) != 1 || got.ApiKeys[0].ApiKey != 18 || got.ApiKeys[0].MaxVersion != 4 {
		t.Fatalf("%+v", got)
	}
	for name, code := range map[string]int16{"a-b.c": 0, "a b": 42, "": 42} {
		got = wiretest.Ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 4, ClientSoftwareName: name, ClientSoftwareVersion: "1"})
		if got.ErrorCode != code || code == 0 && len(got.ApiKeys) != 2 {
			t.Errorf("%q: %+v", name, got)
		}
	}
}

func frameOf(size int32, key, version int16, rest ...byte) []byte {
	b := binary.BigEndian.AppendUint32(nil, uint32(size))
	b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, uint16(key)), uint16(version))
	return append(append(b, 0, 0, 0, 1), rest...)
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	_, address := start(t, nil, acceptAll)
	other := wiretest.Dial(t, address)
	manyTopics := slices.Concat([]byte{0xff, 0xff, 0, 0, 0, 1, 0, 0, 0, 0, 0x81, 0x80, 0x20}, bytes.Repeat([]byte{1}, 1<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for name, frame := range map[string][]byte{
		"negative size":      {0xff, 0xff, 0xff, 0xff},
		"2 GiB":              {0x7f, 0xff, 0xff, 0xff},
		"no size":            {0, 0, 0, 0},
		"HTTP":               []byte("GET / HTTP/1.1\r\n\r\n"),
		"unknown key":        frameOf(10, 999, 0, 0xff, 0xff),
		"negative version":   frameOf(10, 18, -1, 0xff, 0xff),
		"old version":        frameOf(10, 0, 2, 0xff, 0xff),
		"over its API limit": frameOf(2<<20, 18, 0),
		"no client id":       frameOf(8, 18, 0),
		"endless tags":       frameOf(15, 18, 3, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f),
		"count past the end": frameOf(22, 0, 3, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff),
		"a million topics":   frameOf(int32(8+len(manyTopics)), 0, 9, manyTopics...),
		"cut off":            frameOf(99<<20, 0, 9, 1, 2, 3),
	} {
		t.Log(name)
		c := wiretest.Dial(t, address)
		c.SendBytes(frame)
		if name == "cut off" {
			must(t, c.Conn.(*net.TCPConn).CloseWrite())
		}
		c.ExpectHangup()
		ping(other)
	}
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 8<<20 {
		t.Errorf("%d bytes were allocated", spent)
	}
}

func TestProducesOverlapAndOtherRequestsWaitForThem(t *testing.T) {
	const count = 20
	var begun sync.WaitGroup
	begun.Add(count)
	finished := 0
	_, address := start(t, nil,
		producing(begun.Done, func(context.Context) { begun.Wait(); finished++ }),
		Answer(0, 0, func(*Call, *kmsg.MetadataRequest) *kmsg.MetadataResponse {
			return &kmsg.MetadataResponse{Brokers: make([]kmsg.MetadataResponseBroker, finished)}
		}))
	c := wiretest.Dial(t, address)
	c.Send(append(slices.Repeat([]kmsg.Request{produceOf(10)}, count), new(kmsg.MetadataRequest))...)
	for range count {
		wiretest.Receive[*kmsg.ProduceResponse](c, produceOf(0))
	}
	if got := wiretest.Receive[*kmsg.MetadataResponse](c, new(kmsg.MetadataRequest)); len(got.Brokers) != count {
		t.Errorf("it began after %d produces", len(got.Brokers))
	}
}

func TestAStalledClientHoldsUpNoOther(t *testing.T) {
	slow.Test(t)
	s, address := start(t, nil, acceptAll)
	frame := wiretest.Frame(produceOf(8<<20), 1)
	onlyClaims, hoards := wiretest.Dial(t, address), wiretest.Dial(t, address)
	onlyClaims.SendBytes(frame[:100])
	hoards.SendBytes(frame[:1<<20])
	eventually(t, "the budget is taken", func() bool {
		free := s.budget.free.TryAcquire(1)
		if free {
			s.budget.give(1)
		}
		return !free
	})

	other := wiretest.Dial(t, address)
	wiretest.Ask[*kmsg.ProduceResponse](other, produceOf(1000))
	wiretest.Ask[*kmsg.ProduceResponse](other, produceOf(4<<20))
	hoards.ExpectHangup()
	onlyClaims.SendBytes(frame[100:])
	wiretest.Receive[*kmsg.ProduceResponse](onlyClaims, produceOf(0))
}

func TestBytesInFlightAreBounded(t *testing.T) {
	begun, release := make(chan struct{}, 10), make(chan struct{})
	s, address := start(t, nil, producing(func() { begun <- struct{}{} }, func(context.Context) { <-release }))
	c := wiretest.Dial(t, address)
	var sender sync.WaitGroup
	sender.Go(func() { c.Send(slices.Repeat([]kmsg.Request{produceOf(3 << 20)}, 5)...) })
	eventually(t, "a request waits", s.budget.wanted)
	if len(begun) != 2 {
		t.Errorf("%d requests of 3 MiB began under a budget of 8", len(begun))
	}
	close(release)
	sender.Wait()
	for range 5 {
		wiretest.Receive[*kmsg.ProduceResponse](c, produceOf(0))
	}
}

func TestProducesOfManyEmptyPartitionsAreBoundedToo(t *testing.T) {
	var open atomic.Int32
	_, address := start(t, nil, producing(func() {
		if n := open.Add(1); n > 2 {
			t.Errorf("%d requests that each keep 5 MB began under a budget of 8", n)
		}
	}, func(context.Context) {
		time.Sleep(20 * time.Millisecond)
		open.Add(-1)
	}))
	dense := produceOf(0)
	dense.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 10_000)
	c := wiretest.Dial(t, address)
	var sender sync.WaitGroup
	sender.Go(func() { c.Send(slices.Repeat([]kmsg.Request{dense}, 10)...) })
	for range 10 {
		wiretest.Receive[*kmsg.ProduceResponse](c, dense)
	}
	sender.Wait()
}

func TestConnectionsAreBoundedInNumberAndIdleTime(t *testing.T) {
	_, address := start(t, func(c *Config) { c.MaxConnections = 1 })
	ping(wiretest.Dial(t, address))
	wiretest.Dial(t, address).ExpectHangup()

	_, address = start(t, func(c *Config) { c.IdleTime = 10 * time.Millisecond })
	wiretest.Dial(t, address).ExpectHangup()
}

// parking answers a Fetch only when its wait is cut short.
func parking(parked, woken chan<- struct{}) API {
	return Defer(4, 18, func(*Call, *kmsg.FetchRequest) Wait {
		return func(ctx context.Context) Reply {
			parked <- struct{}{}
			<-ctx.Done()
			woken <- struct{}{}
			return Reply{Message: kmsg.NewPtrFetchResponse()}
		}
	})
}

func TestAParkedRequestEndsWithItsClient(t *testing.T) {
	events := make(chan struct{})
	_, address := start(t, nil, parking(events, events))
	c := wiretest.Dial(t, address)
	c.Send(&kmsg.FetchRequest{Version: 4})
	<-events
	must(t, c.Close())
	<-events
}

func TestCloseAnswersWhatHasBegun(t *testing.T) {
	begun, woken := make(chan struct{}, 2), make(chan struct{}, 1)
	var cutShort error
	s, address := start(t, nil, parking(begun, woken),
		producing(func() { begun <- struct{}{} }, func(ctx context.Context) { <-woken; cutShort = ctx.Err() }))
	fetcher, producer := wiretest.Dial(t, address), wiretest.Dial(t, address)
	fetcher.Send(&kmsg.FetchRequest{Version: 4})
	producer.Send(produceOf(1))
	<-begun
	<-begun
	s.Close()
	must(t, cutShort)
	wiretest.Receive[*kmsg.FetchResponse](fetcher, &kmsg.FetchRequest{Version: 4})
	wiretest.Receive[*kmsg.ProduceResponse](producer, produceOf(0))
	producer.ExpectHangup()
}

func TestFetchResponsesAreWhatKmsgWouldWrite(t *testing.T) {
	data := make([]byte, 1<<20)
	for i := range data {
		data[i] = byte(i * 7 >> 3)
	}
	file, err := vfs.OS().Create(t.TempDir() + "/records")
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt(data, 0)
	must(t, err)

	build := func() (*kmsg.FetchResponse, []*zerocopy.Range) {
		response := &kmsg.FetchResponse{ThrottleMillis: 1, ErrorCode: 2, SessionID: 3}
		var ranges []*zerocopy.Range
		for _, sizes := range [][]int{{0, 5, 900_000, 1}, nil, slices.Repeat([]int{minSendfileBytes - 1}, 9), {minSendfileBytes}} {
			topic := kmsg.FetchResponseTopic{Topic: "t", TopicID: [16]byte{1}}
			for i, size := range sizes {
				p := kmsg.NewFetchResponseTopicPartition()
				p.Partition, p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = int32(i), 4, 5, 6, 7
				p.RecordBatches = data[i : i+size]
				if i%2 == 1 {
					p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 8, FirstOffset: 9}}
					p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 10, 11
				}
				if i%3 == 1 {
					p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = 12, 13
				}
				topic.Partitions = append(topic.Partitions, p)
				ranges = append(ranges, zerocopy.NewRange(file, int64(i), int64(size), nil))
			}
			response.Topics = append(response.Topics, topic)
		}
		return response, ranges
	}
	_, address := start(t, nil, Defer(4, 18, func(*Call, *kmsg.FetchRequest) Wait {
		response, ranges := build()
		return func(context.Context) Reply { return Reply{Message: response, Records: ranges} }
	}))
	c := wiretest.Dial(t, address)
	for version := int16(4); version <= 18; version++ {
		want, _ := build()
		want.Version = version
		got := wiretest.Ask[*kmsg.FetchResponse](c, &kmsg.FetchRequest{Version: version})
		if !bytes.Equal(got.AppendTo(nil), want.AppendTo(nil)) {
			t.Errorf("v%d differs", version)
		}
	}
}

func FuzzDecodeProduce(f *testing.F) {
	for version := range int16(14) {
		request := produceOf(3)
		request.Version, request.TransactionID = version, new("txn")
		f.Add(uint8(version), wiretest.Frame(request, 0)[headBytes:])
	}
	f.Fuzz(func(t *testing.T, version uint8, frame []byte) {
		h := head{version: int16(version % 14)}
		got, _, err := decode(h, frame)
		if err != nil {
			if !errors.Is(err, errMalformed) {
				t.Fatal(err)
			}
			return
		}
		want := &kmsg.ProduceRequest{Version: h.version}
		r := reader{flexible: want.IsFlexible()}
		r.Src = frame
		r.NullableString()
		r.skipTags()
		must(t, want.ReadFrom(r.Src))
		if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(kmsg.Tags{}), cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestConnectionsLeaveDescriptorsForFiles(t *testing.T) {
	server := NewServer(Config{MaxConnections: math.MaxInt})
	defer server.Close()
	for server.admit(new(net.Conn)) && server.Connections() <= fdpool.ProcessLimit()/3 {
	}
	if server.Connections() != fdpool.ProcessLimit()/3 {
		t.Errorf("it admits %d of %d", server.config.MaxConnections, fdpool.ProcessLimit())
	}
}
