package wiretest

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// AwaitTopic must come between a client's first records for a topic and the end of
// their transaction. franz-go may send them before it has noted the topic, and
// would then find nothing to commit, abort, and report success.
func AwaitTopic(ctx context.Context, client *kgo.Client, topic string) error {
	for ctx.Err() == nil {
		if leader, _, err := client.PartitionLeader(topic, 0); leader >= 0 || err != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
