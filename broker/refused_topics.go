package broker

import (
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/controller"
	"github.com/kauri/kauri/internal/wire"
)

// refusedTopics remembers the topics that this node has refused to create with their
// settings. A client such as MirrorMaker goes on to produce to one all the same. If
// that created it, it would have the default retention, which would delete records
// that its own settings were to keep.
type refusedTopics struct {
	mu     sync.Mutex
	causes map[string]string
	order  []string // the names in causes, the oldest first
}

// maxRefusedTopics bounds the memory. Beyond it, the oldest refusal is forgotten.
const maxRefusedTopics = 10_000

// note takes the outcome of a request to create a topic.
func (r *refusedTopics) note(topic *kmsg.CreateTopicsRequestTopic, outcome error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := topic.Topic
	_, known := r.causes[name]
	isLasting := errors.Is(outcome, kerr.InvalidConfig) || errors.Is(outcome, kerr.InvalidReplicationFactor)
	switch {
	case known && outcome == nil:
		delete(r.causes, name)
		r.order = slices.DeleteFunc(r.order, func(other string) bool { return other == name })
	case !known && isLasting && len(topic.Configs) > 0 && controller.CheckTopicName(name) == nil:
		if r.causes == nil {
			r.causes = map[string]string{}
		}
		_, message := wire.Describe(outcome) // which is of bounded length
		r.causes[name], r.order = *message, append(r.order, name)
		if len(r.order) > maxRefusedTopics {
			delete(r.causes, r.order[0])
			r.order = r.order[1:]
		}
	}
}

// cause returns why the creation of a topic was refused, if it was.
func (r *refusedTopics) cause(name string) (cause string, refused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cause, refused = r.causes[name]
	return cause, refused
}
