package clients_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
)

// scripted drives a client in another language through a script in testdata,
// with a new process for each producer and consumer.
type scripted struct {
	start    func(t testing.TB, script string) *exec.Cmd
	script   string
	protocol string // group.protocol, if not the client's default
}

func (s scripted) produce(t testing.TB, addr, topic string, codec record.Codec, records []record.Record) {
	t.Helper()
	p := startScript(t, s.start(t, s.script))
	p.must(t, request{Op: "open_producer", Addr: addr, Codec: codec.String()})
	check(t, p.TrySend(t, topic, records...))
	p.stop()
}

func (s scripted) consume(t testing.TB, from source, count int) []record.Record {
	t.Helper()
	p := startScript(t, s.start(t, s.script))
	p.openConsumer(t, from, s.protocol)
	records := drain(t, p, from, count)
	p.stop()
	return records
}

type request struct {
	Op              string  `json:"op"`
	Addr            string  `json:"addr,omitempty"`
	Topic           string  `json:"topic,omitempty"`
	Codec           string  `json:"codec,omitempty"`
	TransactionalID string  `json:"transactional_id,omitempty"`
	Group           string  `json:"group,omitempty"`
	Protocol        string  `json:"protocol,omitempty"`
	Isolation       string  `json:"isolation,omitempty"`
	Offset          int64   `json:"offset,omitempty"`
	Records         []entry `json:"records,omitempty"`
}

type reply struct {
	Error   string
	Records []entry
	Owned   []int32
}

type entry struct {
	Offset, Millis int64
	Key, Value     []byte
	Headers        []record.Header
}

// A process is a child that ends with the test. Those that could run for ever
// also exit when their input closes, so a killed test leaves none behind.
type process struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.Reader
}

func startProcess(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	check(t, err)
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	var log bytes.Buffer
	cmd.Stderr = &log
	check(t, cmd.Start())
	p := &process{cmd: cmd, stdin: stdin, stdout: stdout}
	t.Cleanup(func() {
		p.stop()
		if t.Failed() && log.Len() > 0 {
			t.Logf("%s ended its log with:\n%s", cmd, log.Bytes()[max(0, log.Len()-4000):])
		}
	})
	return p
}

func (p *process) kill() { _ = p.cmd.Process.Kill() } // it may be gone already

func (p *process) stop() {
	p.kill()
	_ = p.cmd.Wait() // it reports the kill
}

// A script answers each line of JSON with another.
type script struct {
	*process
	replies *json.Decoder
}

func startScript(t testing.TB, cmd *exec.Cmd) *script {
	t.Helper()
	p := startProcess(t, cmd)
	return &script{p, json.NewDecoder(p.stdout)}
}

// call returns the client's exception as an error. Losing the script ends the
// test, so that it cannot pass for a failure that the test expects.
func (s *script) call(t testing.TB, q request) (r reply, err error) {
	t.Helper()
	defer time.AfterFunc(patience, s.kill).Stop()
	if err = json.NewEncoder(s.stdin).Encode(q); err == nil {
		err = s.replies.Decode(&r)
	}
	if err != nil {
		t.Fatalf("%s: the client died, or gave no answer in %v: %v", q.Op, patience, err)
	}
	if r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}

func (s *script) must(t testing.TB, q request) reply {
	t.Helper()
	r, err := s.call(t, q)
	if err != nil {
		t.Fatalf("%s: %v", q.Op, err)
	}
	return r
}

func (s *script) TrySend(t testing.TB, topic string, records ...record.Record) error {
	t.Helper()
	q := request{Op: "send", Topic: topic}
	for _, r := range records {
		q.Records = append(q.Records, entry{Key: r.Key, Value: r.Value, Headers: r.Headers})
	}
	_, err := s.call(t, q)
	return err
}

func (s *script) openConsumer(t testing.TB, from source, protocol string) {
	t.Helper()
	s.must(t, request{
		Op: "open_consumer", Addr: from.addr, Topic: from.topic, Offset: from.offset,
		Group: from.group, Protocol: protocol, Isolation: from.isolation(),
	})
}

func (s *script) Poll(t testing.TB) (records []record.Record, owned []int32) {
	t.Helper()
	r := s.must(t, request{Op: "poll"})
	for _, e := range r.Records {
		records = append(records, record.Record{
			Offset: e.Offset, Timestamp: time.UnixMilli(e.Millis), Key: e.Key, Value: e.Value, Headers: e.Headers,
		})
	}
	return records, r.Owned
}

func (s *script) Commit(t testing.TB) {
	t.Helper()
	s.must(t, request{Op: "commit_offsets"})
}

func (s *script) Close(t testing.TB) {
	t.Helper()
	s.must(t, request{Op: "close_consumer"})
}
