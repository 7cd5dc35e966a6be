package broker_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// If a transfer of raft's leadership gets stuck, its goroutines outlast the node, and synctest reports them.
func TestAControllerIsNotStuckAfterHandingOverToASilentNode(t *testing.T) {
	inWard(t, 3, func(w *ward) {
		i := w.awaitWhole() - 1
		controller, silent, other := w.nodes[i], w.nodes[(i+1)%3], w.nodes[(i+2)%3]
		client := w.client()
		defer client.Close()
		other.nearlyFill() // so that only the silent node suits
		time.Sleep(3 * time.Second)
		controller.nearlyFill()
		silent.plug.pulled.Store(true)
		go func() {
			_, _ = kadm.NewClient(client).CreateTopic(w.within(time.Second), 1, 1, nil, "unknown-to-the-silent-node")
		}()
		time.Sleep(1900 * time.Millisecond)
		other.plug.pulled.Store(true) // the controller loses its majority
		time.Sleep(10 * time.Second)
		for _, n := range w.nodes {
			n.plug.pulled.Store(false)
			n.mend()
		}
		w.awaitWhole()
	})
}
