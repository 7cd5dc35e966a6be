package broker_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A client asks only the brokers that the last answer named. So it would never leave a node
// whose last news is that the others are fenced, although they may have gone on without it.
func TestANodeOutOfTouchWithTheControllerNamesFencedBrokersToo(t *testing.T) {
	inWard(t, 3, func(w *ward) {
		client := w.client(kgo.SeedBrokers(w.nodes[0].Addr()))
		defer client.Close()
		brokersAfterStopping := func(n *patientNode) int {
			must(w.t, n.Close())
			time.Sleep(10 * time.Second)
			metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(w.within(time.Second), client.SeedBrokers()[0])
			must(w.t, err)
			return len(metadata.Brokers)
		}
		same(w.t, "the brokers beside a controller", brokersAfterStopping(w.nodes[2]), 2)
		same(w.t, "the brokers without one", brokersAfterStopping(w.nodes[1]), 3)
	})
}
