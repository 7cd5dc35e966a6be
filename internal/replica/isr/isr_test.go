package isr

import (
	"testing"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/testing/scenario"
)

// A leader is broker 1, with the followers 2 and 3, the real controller's metadata,
// min.insync.replicas=2 and replica.lag.time.max.ms=30s.
type leader struct {
	*scenario.Script
	State
	image    *metadata.Image
	log      Log
	now      time.Time
	full     []int32
	proposal metadata.ISRChange // the last that was sent
}

func TestScenarios(t *testing.T) {
	scenario.Run(t, func(s *scenario.Script) scenario.Verbs {
		ref := metadata.Ref{Topic: metadata.ID{1}}
		l := &leader{Script: s, State: New(1, ref, 0), image: metadata.NewImage(), now: time.Unix(0, 0)}
		for id := int32(1); id <= 3; id++ {
			l.register(id)
		}
		l.commit(metadata.CreateTopic{Name: "t", ID: ref.Topic, Placement: metadata.Placement{Assignment: [][]int32{{1, 2, 3}}, MinISR: 2, Limit: 1}})
		l.SetRole(*l.image.Partition(ref), 2, l.now)
		return scenario.Verbs{
			"advance": func() { l.now = l.now.Add(s.Duration(s.Args[0])) },
			"restart": func() { l.register(int32(s.Int(s.Args[0]))) },
			"deliver": func() { l.commit(metadata.ChangeISRs{Changes: []metadata.ISRChange{l.proposal}}) },
			"append":  l.append, "fetch": l.fetch, "propose": l.propose, "learn": l.learn, "full": l.setFull,
		}
	})
}

func (l *leader) commit(command metadata.Command) {
	var err error
	if l.image, err = l.image.Apply(l.image.Index+1, command); err != nil {
		l.Fatal(err)
	}
}

func (l *leader) register(id int32) {
	l.commit(metadata.RegisterBroker{
		Broker: metadata.Broker{ID: id, Directory: metadata.ID{byte(id)}}, ClusterID: metadata.ID{9}, LastEpoch: l.image.Brokers[id].Epoch,
	})
	l.commit(metadata.Unfence{Incarnation: metadata.Incarnation{ID: id, Epoch: l.image.Brokers[id].Epoch}})
}

// append COUNT makes records durable on the leader.
func (l *leader) append() {
	l.log.End += int64(l.Int(l.Args[0]))
	l.Advance(l.log.End)
	l.Printf("log end offset %d, high watermark %d", l.log.End, l.HighWatermark)
}

// fetch FOLLOWER OFFSET [broker-epoch=N] comes under the follower's current broker epoch by default.
func (l *leader) fetch() {
	id := int32(l.Int(l.Args[0]))
	from := metadata.Incarnation{ID: id, Epoch: l.image.Brokers[id].Epoch}
	if epoch := l.Option("broker-epoch", ""); epoch != "" {
		from.Epoch = uint64(l.Int(epoch))
	}
	if err := l.CheckFollower(from, l.Role.LeaderEpoch); err != nil {
		l.Printf("refused: %v", err)
	} else if l.Fetched(from, 0, int64(l.Int(l.Args[1])), l.log, l.now).MayJoin {
		l.Printf("high watermark %d, and %d has caught up", l.HighWatermark, id)
	} else {
		l.Printf("high watermark %d", l.HighWatermark)
	}
}

// full [BROKER...] says which brokers have no room.
func (l *leader) setFull() {
	l.full = nil
	for _, id := range l.Args {
		l.full = append(l.full, int32(l.Int(id)))
	}
}

// propose sends the controller what the leader wants, which takes effect at deliver.
func (l *leader) propose() {
	change := l.Propose(l.image, l.log, l.full, 30*time.Second, l.now)
	if change == nil {
		l.Printf("no change")
		return
	}
	l.proposal = *change
	l.Printf("at version %d: remove %v, add %v, min.insync.replicas %d", change.Version, change.Remove, change.Add, change.MinISR)
}

// learn [min.insync.replicas=N] gives the leader the controller's metadata.
func (l *leader) learn() {
	l.SetRole(*l.image.Partition(l.ref), l.Int(l.Option("min.insync.replicas", "2")), l.now)
	l.Advance(l.log.End)
	l.Printf("version %d: ISR %v, eligible %v, high watermark %d", l.Role.Version, l.Role.ISR, l.Role.Eligible, l.HighWatermark)
}
