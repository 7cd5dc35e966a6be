package member

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/vfs"
)

// An unclean election may become due although its partition has not changed.
func TestAnUncleanElectionFollowsWhateverMadeItDue(t *testing.T) {
	allowed := settings.Values{"unclean.leader.election.enable": "true"}
	ref := metadata.Ref{Topic: metadata.ID{1}}
	first, second := metadata.Incarnation{ID: 1, Epoch: 1}, metadata.Incarnation{ID: 2, Epoch: 2}
	setUp := []metadata.Command{
		metadata.RegisterBroker{Broker: metadata.Broker{ID: 1}}, metadata.RegisterBroker{Broker: metadata.Broker{ID: 2}},
		metadata.Unfence{Incarnation: first}, metadata.Unfence{Incarnation: second},
		metadata.CreateTopic{Name: "t", ID: ref.Topic, Placement: metadata.Placement{Count: 1, Replicas: 2, Limit: 1}},
		metadata.Fence{Incarnation: second},
	}
	leaderFails := metadata.ReportReplicas{Incarnation: first, Down: []metadata.Ref{ref}}
	otherReturns := metadata.Unfence{Incarnation: second}
	topicAllows := metadata.SetTopicSettings{ID: ref.Topic, Now: allowed}
	for last, steps := range map[string][]metadata.Command{
		"the leader fails":    {topicAllows, otherReturns, leaderFails},
		"a broker returns":    {topicAllows, leaderFails, otherReturns},
		"the topic allows it": {leaderFails, otherReturns, topicAllows},
		"a default allows it": {leaderFails, otherReturns, metadata.SetBrokerSettings{Now: allowed}},
	} {
		logger := slog.New(slog.DiscardHandler)
		resolved, err := ResolveSettings(settings.Values{}, nil, vfs.NewMemory(), "/data", logger)
		if err != nil {
			t.Fatal(err)
		}
		c, image := &chores{Member: &Member{Config: Config{Settings: resolved, Logger: logger}}}, metadata.NewImage()
		var planned []metadata.Command
		for _, command := range slices.Concat(setUp, steps) {
			if image, err = image.Apply(image.Index+1, command); err != nil {
				t.Fatal(err)
			}
			planned = append(planned, c.plan(image, false)...)
			c.seen = image
		}
		want := []metadata.Command{metadata.Elect{Partitions: []metadata.Ref{ref}, Unclean: true}}
		if diff := cmp.Diff(want, planned); diff != "" {
			t.Errorf("when %s: %s", last, diff)
		}
	}
}
