package brokertest_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
)

// A witness keeps what would fail a test, or be logged.
type witness struct {
	testing.TB
	mu   sync.Mutex
	said string
}

func (w *witness) Error(args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.said += fmt.Sprint(args...)
}

func (w *witness) Log(args ...any)                   { w.Error(args...) }
func (w *witness) Errorf(format string, args ...any) { w.Error(fmt.Sprintf(format, args...)) }
func (w *witness) Fatal(args ...any)                 { w.Error(args...); runtime.Goexit() }
func (w *witness) Fatalf(format string, args ...any) { w.Fatal(fmt.Sprintf(format, args...)) }

func wantComplaint(t *testing.T, want string, slip func(testing.TB)) {
	t.Helper()
	w, ended := &witness{TB: t}, make(chan struct{})
	go func() {
		defer close(ended)
		slip(w)
	}()
	<-ended
	if !strings.Contains(w.said, want) {
		t.Errorf("got the complaint %q, want one with %q", w.said, want)
	}
}

func TestASlipIsNamed(t *testing.T) {
	type cluster = brokertest.Cluster
	for want, slip := range map[string]func(*cluster){
		"serves no API with the key 999":             func(c *cluster) { c.Fail(999, 1, 1) },
		"serves no API with the key 78 (ShareFetch)": func(c *cluster) { c.Delay(kmsg.ShareFetch.Int16(), time.Second) },
		"the code 0 means no error":                  func(c *cluster) { c.Fail(produceKey, 0, 1) },
		"times is 0":                                 func(c *cluster) { c.LoseAnswers(produceKey, 0) },
		"-1s is negative":                            func(c *cluster) { c.Delay(produceKey, -time.Second) },
		"there is no such topic":                     func(c *cluster) { c.Leader("order", 0) },
		"has only the partitions 0 to 0":             func(c *cluster) { c.MoveLeader("orders", 1, c.Nodes[0]) },
		"no node of this cluster":                    func(c *cluster) { c.MoveLeader("orders", 0, nil) },
		"node 1 is down":                             func(c *cluster) { c.Nodes[0].Stop(); c.MoveLeader("orders", 0, c.Nodes[0]) },
		"no node runs":                               func(c *cluster) { c.Stop(); c.Leader("orders", 0) },
		"is down already":                            func(c *cluster) { c.Nodes[0].Crash(); c.Nodes[0].Crash() },
		"has no directory":                           func(c *cluster) { c.Nodes[0].Dir() },
		"Cluster.Restart starts them together":       func(c *cluster) { c.Stop(); c.Nodes[0].Restart() },
		"takes a majority": func(c *cluster) {
			c.Nodes[0].Crash()
			c.Nodes[1].Crash()
			c.MoveLeader("orders", 0, c.Nodes[2])
		},
		"has no replica of it": func(c *cluster) {
			for _, node := range c.Nodes {
				c.MoveLeader("orders", 0, node)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			wantComplaint(t, want, func(t testing.TB) { slip(brokertest.StartCluster(t, 4, orders, brokertest.InMemory())) })
		})
	}
	synctest.Test(t, func(t *testing.T) {
		wantComplaint(t, "needs InMemory, since a socket", func(t testing.TB) { brokertest.Start(t) })
	})
	wantComplaint(t, "Crash needs InMemory", func(t testing.TB) { brokertest.Start(t).Crash() })
	wantComplaint(t, "cannot have 0 nodes", func(t testing.TB) { brokertest.StartCluster(t, 0) })
	wantComplaint(t, "cannot have 0 partitions", func(t testing.TB) { brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 0)) })
	wantComplaint(t, "is given twice", func(t testing.TB) { brokertest.Start(t, brokertest.InMemory(), orders, orders) })
	wantComplaint(t, "retention.ms", func(t testing.TB) {
		brokertest.Start(t, brokertest.InMemory(), brokertest.Topic("orders", 1, "retention.ms=long"))
	})
}

func TestAWrongWayInIsNamed(t *testing.T) {
	c := brokertest.StartCluster(t, 2, brokertest.InMemory())
	_, ofNode := c.Nodes[0].Dial(t.Context(), "tcp", c.Nodes[1].Addr())
	_, ofCluster := c.Dial(t.Context(), "tcp", brokertest.Start(t, brokertest.InMemory()).Addr())
	// This resolver has no server to ask, so it shows that the name is refused before any is.
	offline := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		t.Error("the address led to a query")
		return nil, net.ErrClosed
	}}
	_, ofSocket := (&net.Dialer{Resolver: offline}).DialContext(t.Context(), "tcp", c.Addrs()[0])
	for want, err := range map[string]error{"needs Cluster.Dial": ofNode, "the nodes are at": ofCluster, "needs-brokertest.Dial": ofSocket} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func TestAForgottenDialIsNamedWhileTheTestRuns(t *testing.T) {
	for use, wantHint := range map[string]bool{"nothing": false, "Addr": true, "Addr and Dial": false} {
		synctest.Test(t, func(t *testing.T) {
			w := &witness{TB: t}
			b := brokertest.Start(w, brokertest.InMemory())
			switch use {
			case "Addr":
				b.Addr()
			case "Addr and Dial":
				ofBroker(b).raw(t)
			}
			time.Sleep(time.Minute)
			w.mu.Lock()
			defer w.mu.Unlock()
			same(t, "whether there is a hint after "+use, strings.Contains(w.said, "no client has called Dial"), wantHint)
		})
	}
}

func TestABrokerFromOutsideTheBubbleIsNamed(t *testing.T) {
	b := brokertest.Start(t, brokertest.InMemory())
	address := b.Addr()
	for _, slip := range []func(){
		func() { b.Addr() },
		func() { _, _ = b.Dial(context.Background(), "tcp", address) },
	} {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if said := fmt.Sprint(recover()); !strings.Contains(said, "inside synctest.Test") {
					t.Errorf("the panic is %s", said)
				}
			}()
			slip()
		})
	}
}
