package differential

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/interop/kafka"
)

type producer struct {
	name  string // its transactional id
	id    int64
	epoch int16
}

var noProducer = producer{id: -1, epoch: -1}

func (p producer) plus(epochs int16) producer  { p.epoch += epochs; return p }
func (p producer) called(name string) producer { p.name = name; return p }
func (p producer) stranger() producer          { p.id = 1 << 40; return p }

func initProducer(v int16, name *string, had producer) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: v, TransactionalID: name, TransactionTimeoutMillis: 600_000, ProducerID: had.id, ProducerEpoch: had.epoch}
}

func given(q *kmsg.InitProducerIDRequest, response kmsg.Response) producer {
	r := response.(*kmsg.InitProducerIDResponse)
	if q.TransactionalID == nil {
		return producer{id: r.ProducerID, epoch: r.ProducerEpoch}
	}
	return producer{*q.TransactionalID, r.ProducerID, r.ProducerEpoch}
}

func (s *script) initProducer(label string, v int16, name *string, had producer) producer {
	s.t.Helper()
	q := initProducer(v, name, had)
	return given(q, s.insist(label, q, kerr.ConcurrentTransactions))
}

// begin returns a producer at epoch 1, so that there is an older one.
func (s *script) begin(name string) producer {
	s.initProducer("a producer", 4, &name, noProducer)
	return s.initProducer("its successor", 4, &name, noProducer)
}

func addPartitions(v int16, p producer, t topic, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: v, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

func addOffsets(v int16, p producer, group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: v, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group}
}

func produceIn(v int16, p producer, t topic, partition, sequence int32) *kmsg.ProduceRequest {
	q := produce(v, t, partition, sequenced(p, sequence, true, "a"))
	q.TransactionID = &p.name
	return q
}

func commitIn(v int16, p producer, m member, t topic, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: v, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}
}

const commits, aborts = true, false

// end is EndTxn. It waits for the markers, and returns the producer to go on as.
func (s *script) end(label string, v int16, p producer, commit bool) producer {
	s.t.Helper()
	q := &kmsg.EndTxnRequest{Version: v, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
	r := s.ask(label, q).(*kmsg.EndTxnResponse)
	kafka.Await(s.t, "the markers", func() bool {
		return !strings.HasPrefix(s.quietly(describeTransactions(p.name)).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State, "Prepare")
	})
	if v >= 5 && r.ErrorCode == 0 {
		p.id, p.epoch = r.ProducerID, r.ProducerEpoch
	}
	return p
}

func describeTransactions(names ...string) *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: names}
}

func describeProducers(name string, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: partitions}}}
}

func stableOffset(t topic, at int64) *kmsg.ListOffsetsRequest {
	return with(listOffset(7, t, 0, at), func(q *kmsg.ListOffsetsRequest) { q.IsolationLevel = 1 })
}

func initProducers(s *script) {
	s.needCoordinators()
	t := s.create("fenced", 1)
	var p producer
	for _, v := range versions(0, 5) {
		s.initProducer("without an id", v, nil, noProducer)
		p = s.initProducer("with an id", v, new("init"), noProducer)
	}
	for _, v := range versions(3, 5) {
		next := s.initProducer("raise the epoch", v, &p.name, p)
		s.initProducer("a retry", v, &p.name, p)
		s.initProducer("an older epoch", v, &p.name, p.plus(-1))
		s.initProducer("a newer epoch", v, &p.name, p.plus(5))
		s.initProducer("another producer", v, &p.name, next.stranger())
		p = next
	}
	s.initProducer("an unknown id with a producer", 4, new("init-unknown"), p)
	s.initProducer("no id with a producer", 4, nil, p)
	s.initProducer("a producer without an epoch", 4, &p.name, producer{id: p.id, epoch: -1})
	s.initProducer("an empty id", 4, new(""), noProducer)
	s.initProducer("a long id", 4, new(strings.Repeat("t", 2000)), noProducer)
	for _, timeout := range []int32{0, -1, 900_001} {
		s.ask("a bad timeout", with(initProducer(4, &p.name, noProducer), func(q *kmsg.InitProducerIDRequest) { q.TransactionTimeoutMillis = timeout }))
	}
	s.ask("describe", describeTransactions(p.name))

	s.ask("add", addPartitions(3, p, t, 0))
	s.ask("write", produceIn(9, p, t, 0, 0))
	next := s.initProducer("a successor aborts the transaction", 4, &p.name, noProducer)
	s.ask("the fenced one writes", produceIn(9, p, t, 0, 1))
	s.end("the fenced one commits", 3, p, commits)
	s.initProducer("the fenced one recovers", 4, &p.name, p)
	s.ask("read", committedOnly(fetch(12, t, 0)))

	s.ask("add", addPartitions(3, next, t, 0))
	next = s.initProducer("a producer aborts its own", 4, &p.name, next)
	s.ask("add", addPartitions(3, next, t, 0))
	s.ask("while a transaction is open", initProducer(4, &p.name, noProducer))
}

func firstProtocol(s *script) {
	s.needCoordinators()
	t, p, group := s.create("first", 2), s.begin("first"), outsider("first")
	for _, v := range versions(0, 4) {
		s.ask("add", addPartitions(min(v, 3), p, t, 0, 1))
		s.ask("add again", addPartitions(min(v, 3), p, t, 0))
		s.ask("write", produceIn(7+v, p, t, 0, int32(v)))
		s.ask("write again", produceIn(7+v, p, t, 0, int32(v)))
		s.ask("add offsets", addOffsets(v, p, group.group))
		s.ask("commit offsets", commitIn(v, p, group, t, int64(v)))
		s.ask("a plain write behind it", produce(9, t, 0, batchOf("b")))
		s.ask("describe", describeTransactions(p.name))
		s.ask("producers", describeProducers(t.name, 0, 1))
		s.ask("read while open", committedOnly(fetch(12, t, 0)))
		s.ask("the stable end", stableOffset(t, latest))
		s.end("end", v, p, v%2 == 0)
		s.end("the same again", v, p, v%2 == 0)
		s.end("the opposite", v, p, v%2 != 0)
		s.ask("describe", describeTransactions(p.name))
		s.ask("offsets", fetchOffsets(7, group.group, t.name))
		s.ask("read", committedOnly(fetch(4+3*v, t, 0, 0)))
	}
	s.ask("read uncommitted", fetch(12, t, 0, 0))
	s.ask("read from the middle", committedOnly(fetch(12, t, 7)))
	s.ask("a marker by its time", listOffset(7, t, 0, past+1))
}

func firstProtocolRefusals(s *script) {
	s.needCoordinators()
	t, p, group := s.create("first-refused", 2), s.begin("first-refused"), outsider("first-refused")
	s.end("commit nothing", 3, p, commits)
	s.end("abort nothing", 3, p, aborts)
	s.ask("an unknown partition", addPartitions(3, p, t, 0, 2))
	s.ask("an unknown topic", addPartitions(3, p, absent, 0))
	for _, v := range []int16{3, 10, 11} {
		s.ask("write with nothing open", produceIn(v, p, t, 0, 0))
	}
	s.ask("add", addPartitions(3, p, t, 0))
	for _, v := range []int16{10, 11} {
		s.ask("write where it was not added", produceIn(v, p, t, 1, 0))
	}
	for _, v := range []int16{3, 4} {
		s.ask("commit offsets that were not added", commitIn(v, p, group, t, 1))
	}
	for _, wrong := range []producer{p.plus(-1), p.plus(1), p.stranger(), p.called("nobody"), p.called("")} {
		for _, v := range []int16{1, 2} {
			s.ask("a wrong producer adds", addPartitions(v, wrong, t, 0))
			s.ask("a wrong producer adds offsets", addOffsets(v, wrong, group.group))
			s.end("a wrong producer ends", v, wrong, commits)
		}
		s.ask("a wrong producer writes", produceIn(11, wrong, t, 0, 0))
		s.ask("a wrong producer commits offsets", commitIn(4, wrong, group, t, 1))
	}
	s.ask("write", produceIn(9, p, t, 0, 0))
	s.ask("a gap", produceIn(9, p, t, 0, 2))
	s.ask("an older epoch, once it is open", produceIn(9, p.plus(-1), t, 0, 1))
	s.ask("write outside the transaction", produce(9, t, 0, sequenced(p, 1, false, "a")))
	s.end("abort", 3, p, aborts)
	s.ask("a late write", produceIn(9, p, t, 0, 1))
	s.ask("a late retry", produceIn(9, p, t, 0, 0))
	s.ask("nothing hangs", committedOnly(fetch(12, t, 0, 0)))
}

func secondProtocol(s *script) {
	s.needCoordinators()
	t, p, group := s.create("second", 3), s.begin("second"), outsider("second")
	s.end("commit nothing", 5, p, commits)
	p = s.end("abort nothing", 5, p, aborts)
	s.ask("describe", describeTransactions(p.name))
	for i, outcome := range []bool{commits, aborts} {
		s.ask("write", produceIn(12+int16(i), p, t, 0, 0))
		s.ask("write on", produceIn(12, p, t, 0, 1))
		s.ask("commit offsets", commitIn(5, p, group, t, int64(i)))
		s.ask("describe", describeTransactions(p.name))
		next := s.end("end", 5, p, outcome)
		s.end("the same again", 5, p, outcome)
		s.end("the opposite", 5, p, !outcome)
		s.end("commit nothing", 5, next, commits)
		s.ask("a late write", produceIn(12, p, t, 0, 2))
		s.ask("a late write elsewhere", produceIn(12, p, t, 1, 0))
		s.ask("late offsets", commitIn(5, p, group, t, 9))
		s.ask("describe", describeTransactions(p.name))
		s.ask("offsets", fetchOffsets(9, group.group, t.name))
		s.ask("read", committedOnly(fetch(18, t, 0, 0)))
		s.ask("producers", describeProducers(t.name, 0))
		p = next
	}
	s.ask("the sequence starts again", produceIn(12, p, t, 0, 2))
	s.ask("write", produceIn(12, p, t, 0, 0))
	s.end("a late end of the last transaction", 5, p.plus(-1), aborts)
	for _, wrong := range []producer{p.plus(-2), p.plus(1), p.stranger(), p.called("nobody"), p.called("")} {
		s.end("a wrong producer ends", 5, wrong, commits)
		s.ask("a wrong producer writes", produceIn(12, wrong, t, 1, 0))
	}
	s.ask("it is still open", describeTransactions(p.name))
	next := s.end("end", 5, p, commits)
	s.initProducer("recover with the epoch before the end", 5, &p.name, p)
	next = s.initProducer("recover", 5, &p.name, next)
	s.ask("a new partition's sequence starts at 0", produceIn(12, next, t, 2, 3))
	s.ask("write", produceIn(12, next, t, 0, 0))
	s.initProducer("a successor aborts the transaction", 5, &p.name, noProducer)
	s.end("the fenced one commits", 5, next, commits)
	s.ask("read", committedOnly(fetch(18, t, 0)))
}

func transactionalOffsets(s *script) {
	s.needCoordinators()
	t, p, m := s.create("pending", 2), s.begin("pending"), s.alone("pending")
	stable := func(v int16, name string) *kmsg.OffsetFetchRequest {
		return with(fetchOffsets(v, m.group, name), func(q *kmsg.OffsetFetchRequest) { q.RequireStable = true })
	}
	s.ask("a plain commit", commit(9, m, t.name, 1, 1))
	s.ask("commit", commitIn(5, p, m, t, 2))
	for _, v := range versions(7, 9) {
		s.ask("stable offsets", stable(v, t.name))
		s.ask("all stable offsets", stable(v, ""))
		s.ask("any offsets", fetchOffsets(v, m.group, t.name))
	}
	static := outsider("pending-static").static("one")
	static = static.after(s.ask("a static member", join(9, static)))
	modern := outsider("pending-consumer").as("a")
	s.beat("a consumer", &modern, enter(1, modern, t.name))
	for _, who := range []member{
		m.in(2), m.in(-1), m.as("stranger"), m.of("nobody"), outsider(m.group), static, static.as("stranger"),
		modern, modern.in(9), modern.as("stranger"), outsider(modern.group),
	} {
		s.ask("who may commit", commitIn(5, p, who, t, 3))
	}
	s.ask("no topic", commitIn(5, p, m, absent, 1))
	s.ask("long metadata", with(commitIn(5, p, m, t, 1), func(q *kmsg.TxnOffsetCommitRequest) {
		q.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", 4097))
	}))
	p = s.end("commit", 5, p, commits)
	s.ask("committed", stable(9, t.name))
	s.ask("commit", commitIn(5, p, m, t, 4))
	s.ask("a plain commit overtakes it", commit(9, m, t.name, 5))
	s.end("commit", 5, p, commits)
	s.ask("the later one wins", stable(9, t.name))
}

func transactionTimeout(s *script) {
	s.needCoordinators()
	t := s.create("timed-out", 1)
	for _, v := range []int16{3, 5} {
		q := initProducer(4, new(named("slow", v)), noProducer)
		q.TransactionTimeoutMillis = 100
		p := given(q, s.ask("a producer", q))
		s.ask("add", addPartitions(3, p, t, 0))
		s.await(describeTransactions(p.name), "State", strconv.Quote("CompleteAbort"))
		s.ask("describe", describeTransactions(p.name))
		s.ask("write", produceIn(9, p, t, 0, 0))
		s.ask("add", addPartitions(3, p, t, 0))
		s.end("commit", v, p, commits)
		s.end("abort", v, p, aborts)
		s.initProducer("recover", 4, &p.name, p)
	}
	s.ask("read", committedOnly(fetch(12, t, 0)))
}

func writeMarker(p producer, t topic, coordinatorEpoch int32, partitions ...int32) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.id, ProducerEpoch: p.epoch, CoordinatorEpoch: coordinatorEpoch,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: partitions}},
	}}}
}

func transactionAdmin(s *script) {
	type request = *kmsg.ListTransactionsRequest
	s.needCoordinators()
	t, open, done := s.create("hanging", 1), s.begin("admin-open"), s.begin("admin-done")
	s.begin("admin-empty")
	s.ask("write", produceIn(12, done, t, 0, 0))
	s.end("commit", 5, done, commits)
	s.ask("write", produceIn(12, open, t, 0, 0))
	list := func(label string, v int16, filter func(request)) {
		q := with(&kmsg.ListTransactionsRequest{Version: v, DurationFilterMillis: -1}, filter)
		r := s.quietly(q).(*kmsg.ListTransactionsResponse)
		r.TransactionStates = slices.DeleteFunc(r.TransactionStates, func(l kmsg.ListTransactionsResponseTransactionState) bool {
			return !strings.HasPrefix(l.TransactionalID, "admin-")
		})
		s.note(label, q, r)
	}
	for _, v := range versions(0, 2) {
		list("list", v, func(request) {})
	}
	list("by state", 0, func(q request) { q.StateFilters = []string{"Ongoing", "Dancing"} })
	list("by an unknown state", 0, func(q request) { q.StateFilters = []string{"ongoing"} })
	list("by producer", 0, func(q request) { q.ProducerIDFilters = []int64{done.id} })
	list("by duration", 1, func(q request) { q.DurationFilterMillis = 86_400_000 })
	for _, pattern := range []string{"admin-.p.*", "admin", "", "(", "a)|(b"} {
		list("by the pattern "+pattern, 2, func(q request) { q.TransactionalIDPattern = &pattern })
	}
	s.ask("describe", describeTransactions(open.name, done.name, "admin-empty", "nobody", ""))

	s.ask("a marker of an older epoch", writeMarker(open.plus(-1), t, 0, 0))
	s.ask("a marker for no topic", writeMarker(open, absent, 0, 0))
	s.ask("abort by hand", writeMarker(open, t, 5, 0))
	s.ask("a marker of an older coordinator", writeMarker(open, t, 4, 0))
	s.ask("read", committedOnly(fetch(12, t, 0)))
	s.ask("producers", describeProducers(t.name, 0))
}

func epochExhaustion(s *script) {
	if testing.Short() {
		return
	}
	s.needCoordinators()
	t := s.create("exhausted", 1)
	exhaust := func(name string) (p producer) {
		for q := initProducer(4, &name, noProducer); p.epoch < math.MaxInt16-2; {
			p = given(q, s.quietly(q))
		}
		return s.initProducer("the last epoch", 4, &name, p)
	}
	p := exhaust("exhausted")
	s.ask("write", produceIn(12, p, t, 0, 0))
	next := s.end("a new producer id", 5, p, commits)
	s.end("a retry", 5, p, commits)
	s.ask("write", produceIn(12, next, t, 0, 0))
	s.end("commit", 5, next, commits)
	s.ask("read", committedOnly(fetch(12, t, 0)))

	p = exhaust("exhausted")
	s.initProducer("a new producer id", 4, &p.name, p)
	s.initProducer("a retry", 4, &p.name, p)
}
