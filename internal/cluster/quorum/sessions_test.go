package quorum

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/cluster/peer"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/retry"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

func TestAClosedPortShortensASession(t *testing.T) {
	const session = 4 * time.Second
	image := metadata.NewImage()
	image.Brokers = map[int32]metadata.Broker{1: {ID: 1, Directory: metadata.ID{1}, Epoch: 5, ServingSince: 6}}
	who, began := metadata.Incarnation{ID: 1, Epoch: 5}, time.Now()
	for name, c := range map[string]struct {
		events func(*sessions)
		lasts  time.Duration
	}{
		"silent":                     {func(*sessions) {}, session},
		"refused":                    {func(s *sessions) { s.noteRefusal(metadata.ID{1}) }, session / 4},
		"heard after the refusal":    {func(s *sessions) { s.noteRefusal(metadata.ID{1}); s.renew(who, began) }, session},
		"its old directory refuses":  {func(s *sessions) { s.noteRefusal(metadata.ID{2}) }, session},
		"refused before its restart": {func(s *sessions) { s.noteRefusal(metadata.ID{1}); servesAnew(s, began) }, session},
	} {
		var s sessions
		s.reset()
		s.expired(image, nil, began, session)
		c.events(&s)
		s.expired(image, nil, began, session)
		early, due := s.expired(image, nil, began.Add(c.lasts-1), session), s.expired(image, nil, began.Add(c.lasts), session)
		if early != nil || !slices.Equal(due, []absence{{Incarnation: who, portClosed: c.lasts < session}}) {
			t.Errorf("%s: %v just before %v, and then %v", name, early, c.lasts, due)
		}
	}
}

func servesAnew(s *sessions, now time.Time) {
	fenced := metadata.NewImage()
	fenced.Brokers = map[int32]metadata.Broker{1: {ID: 1, Directory: metadata.ID{1}, Epoch: 5}}
	s.expired(fenced, nil, now, time.Hour)
}

func TestTheLeaderNoticesAClosedPort(t *testing.T) {
	slow.Test(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	start := func(id int32, join string) *Node {
		address, directory := peertest.FreeAddress(t), metadata.ID{byte(id)}
		listener, err := net.Listen("tcp", address)
		must(t, err)
		port := peer.NewPort(network.OS(), listener, id, directory, nil)
		n, err := Open(ctx, Config{
			DataDir: "/data", Disk: wellDisk{}, FS: vfs.NewMemory(), Logger: slog.New(slog.DiscardHandler),
			NodeID: id, DirectoryID: directory, Port: port, Address: address, Join: join, Session: 400 * time.Millisecond,
		})
		must(t, err)
		return n
	}
	stop := func(n *Node) {
		must(t, n.Close())
		must(t, n.config.Port.Close())
	}
	leader := start(1, "")
	defer stop(leader)
	other := start(2, leader.self.Address)
	var asking errgroup.Group // these all dial at once, and none may take the node for down
	for range 8 {
		asking.Go(func() error { _, err := leader.client.ask(ctx, other.self.target(), Request{}); return err })
	}
	must(t, asking.Wait())
	_, err := leader.Propose(ctx, metadata.RegisterBroker{Broker: metadata.Broker{ID: 2, Directory: metadata.ID{2}, Peer: other.self.Address}, Voters: []int32{1}, ClusterID: metadata.ID{9}})
	must(t, err)
	stop(other)

	refused := func() bool {
		leader.server.sessions.mu.Lock()
		defer leader.server.sessions.mu.Unlock()
		known := leader.server.sessions.byBroker[2]
		return known != nil && known.refused
	}
	for !refused() {
		if !retry.Sleep(ctx, 5*time.Millisecond) {
			t.Fatal("raft's calls to the node told the sessions nothing")
		}
	}
}
