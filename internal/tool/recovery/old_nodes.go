package recovery

// This file looks for old nodes that are still up. A recovery beside them would make a second cluster.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/network"
)

// dialTimeout lets a lost packet be sent again once.
const dialTimeout = 2 * time.Second

// ErrOthersUp refuses a recovery while another node of the old cluster seems to run.
var ErrOthersUp = errors.New("the old cluster is still up, at least in part")

// A Peer is another node of the old cluster, and its address between nodes.
type Peer struct {
	Node    int32  `json:"node"`
	Address string `json:"address"`
}

func (p Peer) String() string { return fmt.Sprintf("node %d at %s", p.Node, p.Address) }

// peers asks both raft and the brokers' registrations, since a node may be in only one of them.
func (s *survivor) peers() (peers []Peer) {
	for _, m := range s.Members {
		peers = append(peers, Peer{m.ID, m.Address})
	}
	for id, b := range s.Image.Brokers {
		peers = append(peers, Peer{id, b.Peer})
	}
	peers = slices.DeleteFunc(peers, func(p Peer) bool { return p.Node == s.node.ID || p.Address == "" })
	slices.SortFunc(peers, func(a, b Peer) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Address, b.Address)) })
	return slices.Compact(peers)
}

// answering returns the peers that accept a connection. It sends nothing, and so needs no TLS files.
func answering(config Config, peers []Peer) []Peer {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	dialer, up := cmp.Or(config.Network, network.OS()), make([]Peer, len(peers))
	var dialling sync.WaitGroup
	for i, p := range peers {
		if slices.Contains(config.Lost, p.Node) {
			continue
		}
		dialling.Go(func() {
			if conn, err := dialer.DialContext(ctx, "tcp", p.Address); err == nil {
				up[i] = p
				_ = conn.Close() // nothing was written
			}
		})
	}
	dialling.Wait()
	return slices.DeleteFunc(up, func(p Peer) bool { return p == Peer{} })
}

// CheckOthersDown returns the [ErrOthersUp] with which Apply would refuse, or nil.
func (r *Report) CheckOthersDown() error {
	if len(r.Answering) == 0 {
		return nil
	}
	var names, flags []string
	for _, p := range r.Answering {
		names, flags = append(names, p.String()), append(flags, fmt.Sprint("--lost-node ", p.Node))
	}
	return fmt.Errorf("%w: connections are accepted by %s. If a majority of the voters can run, no recovery is needed. "+
		"Otherwise stop every node first. If it is something else that answers there, give %s",
		ErrOthersUp, strings.Join(names, " and "), strings.Join(slices.Compact(flags), " "))
}
