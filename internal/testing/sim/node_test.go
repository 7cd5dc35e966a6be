package sim

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// A node is a machine, with a supervisor that keeps a broker running unless a fault holds it down.
type node struct {
	*simulation
	id       host
	settings map[string]string
	syncTime time.Duration // of a healthy disk, on average

	mu       sync.Mutex
	disk     *vfs.Memory
	ailments []*ailment // replaced, and never changed in place
	fillings int        // the faults that keep the disk full
	process  *process   // nil while the node is down
	holds    int        // the faults that keep it down
}

// A process is one run of a broker. Goroutines cannot be killed, so a process that ends abruptly
// loses its sockets and its disk, and is then closed where it can do no harm.
type process struct {
	node    *node
	sockets *sockets
	// alive ends when the process does. wanted ends before that if it is asked to stop, as by SIGTERM.
	alive, wanted context.Context
	die, stop     context.CancelFunc
	refused       atomic.Bool // the disk has failed one of its calls, or has been full
}

// start needs mu.
func (n *node) start() {
	p := &process{node: n, sockets: &sockets{network: n.network, host: n.id}}
	p.alive, p.die = context.WithCancel(context.Background())
	p.wanted, p.stop = context.WithCancel(p.alive)
	n.process = p
	n.disk.Intercept(p.intercept)
	config := broker.Config{DataDir: dataDir, FS: n.disk, Network: p.sockets, Settings: n.settings, Logger: slog.New(n.story.handlerFor(p))}
	n.processes.Go(func() {
		err := p.serve(config)
		switch {
		case p.alive.Err() != nil:
			return
		case err != nil && !p.refused.Load():
			n.story.fail("node %d has ended, although its disk is well: %v", n.id, err)
		case err != nil:
			n.story.tell("node %d has ended: %v", n.id, err)
			time.Sleep(time.Second)
		}
		n.replace(p)
	})
}

func (p *process) serve(config broker.Config) error {
	b, err := broker.StartContext(p.wanted, config)
	if err != nil {
		if p.wanted.Err() != nil {
			return nil
		}
		return err
	}
	select {
	case <-p.wanted.Done():
	case <-b.Failed():
		if p.alive.Err() == nil { // no fault here is one that needs an operator
			p.node.story.fail("node %d has given up: %v", p.node.id, b.Close())
		}
	}
	return b.Close()
}

// replace follows a process that has stopped as it was asked to, or whose start has failed.
func (n *node) replace(p *process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != p {
		return
	}
	n.endProcess()
	n.disk = n.disk.Clone()
	if n.holds == 0 {
		n.start()
	}
}

// endProcess makes sure that nothing more leaves the node. It needs mu.
func (n *node) endProcess() {
	if p := n.process; p != nil {
		p.sockets.closeAll()
		p.die()
		n.process = nil
	}
}

// kill ends the process at once, and keeps the node down until [node.release].
// leave returns what is then left of the disk.
func (n *node) kill(leave func(*vfs.Memory) *vfs.Memory) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.holds++
	n.endProcess()
	n.disk = leave(n.disk)
}

// terminate asks the process to stop, and keeps the node down until [node.release].
func (n *node) terminate() (ended <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.holds++
	if n.process == nil {
		gone := make(chan struct{})
		close(gone)
		return gone
	}
	n.process.stop()
	return n.process.alive.Done()
}

func (n *node) release() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.holds--
	if n.holds == 0 && n.process == nil {
		n.start()
	}
}

// copyOfDisk returns the files as they read now, on a disk without faults.
func (n *node) copyOfDisk() *vfs.Memory {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.disk.Clone()
}

// routesTo returns both directions between the node and each of some hosts.
func (n *node) routesTo(hosts ...host) (routes []route) {
	for _, other := range hosts {
		routes = append(routes, route{n.id, other}, route{other, n.id})
	}
	return routes
}

func (n *node) peers() (ids []host) {
	for _, other := range n.nodes {
		if other != n {
			ids = append(ids, other.id)
		}
	}
	return ids
}

// silence cuts the node off from the other nodes and from the clients.
func (n *node) silence() (mend func()) {
	return n.network.impair(link{cuts: 1}, n.routesTo(append(n.peers(), clientHost)...)...)
}
