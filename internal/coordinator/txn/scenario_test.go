package txn

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/testing/scenario"
)

// TestScenarios runs testdata/*.txt, whose commands testdata/README.md lists.
func TestScenarios(t *testing.T) {
	scenario.Run(t, func(script *scenario.Script) scenario.Verbs {
		s := &story{Script: script, world: newWorld(script), processes: map[string]Producer{}}
		s.onDecision = func(d Decision) {
			s.Printf("markers are due: commit=%v producer=%d epoch=%d partitions=%v", d.Commit, d.Producer.ID, d.Producer.Epoch, d.Partitions)
		}
		return scenario.Verbs{
			"init":    s.initProducerID,
			"add":     func() { s.print("AddPartitionsToTxn", s.add(s.producer(), s.partition().Index), "") },
			"produce": func() { s.print("Produce", s.Machine.Verify("id", s.producer(), s.partition()), "") },
			"commit":  func() { s.endTxn(true) },
			"abort":   func() { s.endTxn(false) },
			"markers": func() { s.complete() },
			"describe": func() {
				d := s.Machine.Describe("id")
				s.Printf("%s producer=%d epoch=%d", d.State, d.ProducerID, d.ProducerEpoch)
			},
			"advance": func() { s.Advance(s.Duration(s.Args[0])) },
			"disk":    func() { s.Full = s.Args[0] == "full" },
			"crash": func() {
				s.Restart(true)
				s.Printf("replayed %d record(s)", s.Records())
			},
		}
	})
}

// A story is a world with processes of one transactional id, which a script drives by name.
type story struct {
	*scenario.Script
	*world
	processes map[string]Producer
}

func (s *story) producer() Producer {
	p := s.processes[s.Args[0]]
	p.Epoch = int16(s.Int(s.Option("epoch", fmt.Sprint(p.Epoch))))
	return p
}

func (s *story) partition() records.TopicPartition {
	return records.TopicPartition{Topic: "t", Index: int32(s.Int(s.Option("partition", "0")))}
}

func (s *story) print(api string, err error, details string) {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		s.Printf("%s <- %s %s", s.Args[0], api, refusal.Message)
	} else if err != nil {
		s.Printf("%s <- %s %v", s.Args[0], api, err)
	} else {
		s.Printf("%s <- %s ok%s", s.Args[0], api, details)
	}
}

// adopt prints an answer that carries a producer id and epoch, which the process then uses.
func (s *story) adopt(api string, p Producer, err error) {
	if err == nil {
		s.processes[s.Args[0]] = p
	}
	s.print(api, err, fmt.Sprintf(" producer=%d epoch=%d", p.ID, p.Epoch))
}

func (s *story) initProducerID() {
	current := NoProducer
	if slices.Contains(s.Args, "recovering") {
		current = s.producer()
	}
	p, err := s.init(current)
	s.adopt("InitProducerId", p, err)
}

func (s *story) endTxn(commit bool) {
	if s.Option("version", "1") == "1" {
		s.print("EndTxn", s.end(s.producer(), commit), "")
		return
	}
	p, err := s.raise(s.producer(), commit)
	s.adopt("EndTxn", p, err)
}
