//go:build linux

package speed

// This file is a client that costs almost nothing, for where franz-go would be the limit. It encodes
// its Produce requests once. Before it sends one again, it changes only each batch's sequence number
// and CRC. It never retries, so any error fails the work.

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/record"
)

const (
	// Kafka serves one request of a connection at a time, so a single producer would be unfair to it.
	readyProducers = 4
	// These are the Java client's defaults: five requests in flight, each of about 1 MiB at most.
	requestsInFlight = 5
	requestBytes     = 1 << 20

	produceVersion = 12 // the last that names topics
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A readyRequest is an encoded Produce request, with one batch for each of its partitions.
type readyRequest struct {
	frame   []byte
	batches []record.Batch // within frame
}

func newReadyRequest(topic string, partitions []int32, batch record.Batch) readyRequest {
	request := kmsg.ProduceRequest{Version: produceVersion, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{Topic: topic}}}
	for _, partition := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
	}
	ready := readyRequest{frame: kmsg.NewRequestFormatter(kmsg.FormatterClientID("ready-made")).AppendRequest(nil, &request, 0)}
	rest := ready.frame
	for range partitions {
		rest = rest[bytes.Index(rest, batch):]
		ready.batches, rest = append(ready.batches, rest[:len(batch)]), rest[len(batch):]
	}
	return ready
}

// advance makes each batch the next of its partition.
func (r readyRequest) advance() {
	const crcPosition, checkedFrom, sequencePosition = 17, 21, 53
	first := r.batches[0]
	binary.BigEndian.PutUint32(first[sequencePosition:], uint32(first.Producer().BaseSequence+first.Count()))
	binary.BigEndian.PutUint32(first[crcPosition:], crc32.Checksum(first[checkedFrom:], castagnoli))
	for _, batch := range r.batches[1:] { // they are all alike
		copy(batch, first[:record.HeaderSize])
	}
}

// A readyConnection is one producer's connection to one leader. Its requests go round that leader's
// partitions.
type readyConnection struct {
	conn     net.Conn
	requests []readyRequest
	sent     int
	acked    int // records
}

// flood sends for a time, and waits for the last reply.
func (c *readyConnection) flood(length time.Duration) error {
	if err := c.conn.SetDeadline(time.Now().Add(length + 2*time.Minute)); err != nil {
		return err
	}
	answered := c.sent
	for began := time.Now(); ; {
		sending := time.Since(began) < length
		switch {
		case sending && c.sent-answered < requestsInFlight:
			request := c.requests[c.sent%len(c.requests)]
			if _, err := c.conn.Write(request.frame); err != nil {
				return err
			}
			request.advance()
			c.sent++
		case answered < c.sent:
			if err := c.awaitReply(c.requests[answered%len(c.requests)]); err != nil {
				return err
			}
			answered++
		default:
			return nil
		}
	}
}

func (c *readyConnection) awaitReply(to readyRequest) error {
	const headerBytes = 5 // the correlation id, and no tagged fields
	var size uint32
	if err := binary.Read(c.conn, binary.BigEndian, &size); err != nil {
		return err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(c.conn, frame); err != nil {
		return err
	}
	reply := kmsg.ProduceResponse{Version: produceVersion}
	if err := reply.ReadFrom(frame[headerBytes:]); err != nil {
		return err
	}
	for _, partition := range reply.Topics[0].Partitions {
		if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
			return fmt.Errorf("partition %d: %w", partition.Partition, err)
		}
		c.acked += int(to.batches[0].Count())
	}
	return nil
}

// connectReady starts one idempotent producer, with a connection to each leader.
func (st *stream) connectReady(client *kgo.Client, perBatch int) (connections []*readyConnection) {
	ctx := bounded(st.t)
	var id *kmsg.InitProducerIDResponse
	for id == nil || id.ErrorCode != 0 { // a new broker may have no ids yet
		var err error
		id, err = kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, client)
		must(st.t, err)
	}
	batch, err := record.Encode(0, record.Options{Producer: &record.Producer{ID: id.ProducerID, Epoch: id.ProducerEpoch}},
		slices.Repeat([]record.Record{{Value: st.value}}, perBatch)...)
	must(st.t, err)

	byLeader := map[int32][]int32{}
	for _, p := range st.system.awaitInSync(st.t, st.topic) {
		byLeader[p.Leader] = append(byLeader[p.Leader], p.Partition)
	}
	for leader, partitions := range byLeader {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", st.system.nodes[leader-1].address)
		must(st.t, err)
		st.t.Cleanup(func() { must(st.t, conn.Close()) })
		c := &readyConnection{conn: conn}
		for some := range slices.Chunk(partitions, max(1, requestBytes/(perBatch*st.size))) {
			c.requests = append(c.requests, newReadyRequest(st.topic, some, batch))
		}
		connections = append(connections, c)
	}
	return connections
}

// readyMade floods each broker on its defaults with batches of so many records. It then checks that
// the partitions hold as many records as were acknowledged.
func readyMade(shape shape, perBatch int) work {
	perBatch = cmp.Or(*batchRecords, perBatch)
	name := fmt.Sprintf("%v, %d a batch", shape, perBatch)
	return work{section: "ready-made", name: name, nodes: shape.replicas, length: afterLeadIn(*turnTime, leadIn()), setUp: func(t *testing.T, s *system) func() figures {
		st, client := newStream(t, s, shape, defaults), s.client(t)
		t.Cleanup(client.Close)
		var connections []*readyConnection
		for range readyProducers {
			connections = append(connections, st.connectReady(client, perBatch)...)
		}
		acked := func() (records int) {
			for _, c := range connections {
				records += c.acked
			}
			return records
		}
		flood := func(length time.Duration) float64 {
			before := acked()
			var all errgroup.Group
			for _, c := range connections {
				all.Go(func() error { return c.flood(length) })
			}
			must(t, all.Wait())
			return float64(acked() - before)
		}
		return func() figures {
			f := st.atFullLoad(flood)
			st.expectRecords(client, acked())
			s.awaitQuiet(t)
			return f
		}
	}}
}

func (st *stream) expectRecords(client *kgo.Client, want int) {
	ends, err := kadm.NewClient(client).ListEndOffsets(bounded(st.t), st.topic)
	must(st.t, err)
	must(st.t, ends.Error())
	var stored int
	ends.Each(func(end kadm.ListedOffset) { stored += int(end.Offset) })
	if stored != want {
		st.t.Fatalf("the topic has %d records, and %d were acknowledged", stored, want)
	}
}
