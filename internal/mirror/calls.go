package mirror

// This file has what "kauri mirror" and a node say to each other. Kafka's protocol has no API for
// that, so it travels as a tagged field of DescribeCluster. Its JSON passes between releases, and
// most of it is what the commands print for --json, so fields may be added and never renamed.

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/tagged"
	"github.com/kauri/kauri/internal/security/auth"
)

// A Request has at most one field set. With none it only asks for the status.
type Request struct {
	Start   *Start   `json:"start,omitempty"`
	Stop    bool     `json:"stop,omitempty"`
	Promote *Promote `json:"promote,omitempty"`
	// Refresh asks for the status after a look at the source's topics, which is otherwise a few seconds old.
	Refresh bool `json:"refresh,omitempty"`
}

// Changes reports whether the request is more than a question.
func (r Request) Changes() bool { return r.Start != nil || r.Stop || r.Promote != nil }

// Start begins to follow a source, or goes on with it under other addresses, login or pattern.
type Start struct {
	Source []string   `json:"source"`
	Login  auth.Login `json:"login"`
	Topics string     `json:"topics"` // see [metadata.MirrorSource]; empty keeps a mirror's pattern
	// AllowOpen accepts that this cluster admits clients whom the source would not.
	AllowOpen bool `json:"allow_open"`
}

// MaxSteady bounds [Promote.Steady].
const MaxSteady = 5 * time.Minute

// Promote makes one attempt to make the mirrored topics writable.
type Promote struct {
	// Steady is for how long the source's ends and commits must not have moved.
	Steady time.Duration `json:"steady"`
	// Timeout, unless it is 0, ends an attempt that has not begun to promote by then.
	Timeout time.Duration `json:"timeout"`
	// Force asks nothing of the source.
	Force bool `json:"force"`
}

// A Response has the Promotion for a [Promote], and otherwise the Status.
type Response struct {
	Status    *Status    `json:"status,omitempty"`
	Promotion *Promotion `json:"promotion,omitempty"`
}

// None is the state of a cluster without a mirror.
const None metadata.MirrorState = "none"

// A Status describes a mirror. It has nothing of the login.
type Status struct {
	State         metadata.MirrorState `json:"state"`
	Source        []string             `json:"source,omitempty"`
	SourceCluster string               `json:"source_cluster,omitempty"`
	Topics        string               `json:"topics,omitempty"`
	Lag                                // of all partitions
	Partitions    []Partition          `json:"partitions,omitempty"`
	Findings
}

// A Lag is how far copies are behind the source.
type Lag struct {
	// Records counts offsets. It is null if the source has not said where a partition ends.
	Records *int64 `json:"lag_records"`
	// Seconds is how long ago the source last had nothing that the copy lacks. That is measured
	// only if WasComplete. Until then it is the age of the last record copied.
	Seconds     float64 `json:"lag_seconds"`
	WasComplete bool    `json:"was_complete"`
}

// TotalLag sums up the partitions, but for those whose topics the source has deleted.
func TotalLag(partitions []Partition) Lag {
	total := Lag{Records: new(int64), WasComplete: true}
	for _, p := range partitions {
		if p.Deleted {
			continue
		}
		total.Seconds, total.WasComplete = max(total.Seconds, p.Seconds), total.WasComplete && p.WasComplete
		if p.Records == nil || total.Records == nil {
			total.Records = nil
		} else {
			*total.Records += *p.Records
		}
	}
	return total
}

// ByTopic splits partitions that are in order.
func ByTopic(partitions []Partition) (topics [][]Partition) {
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			topics = append(topics, nil)
		}
		topics[len(topics)-1] = append(topics[len(topics)-1], p)
	}
	return topics
}

// A Partition is the state of one copy.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
	Start int64  `json:"start"`
	End   int64  `json:"end"` // the high watermark
	// InTransaction says that a transaction is open in the copy.
	InTransaction bool   `json:"in_transaction,omitempty"`
	SourceEnd     *int64 `json:"source_end"`
	Lag
	Problem string `json:"problem,omitempty"`
	// Halted says that the problem will not go away, and Deleted that the source no longer has the topic.
	Halted  bool `json:"halted,omitempty"`
	Deleted bool `json:"deleted,omitempty"`
}

// A Promotion is the outcome of a [Promote].
type Promotion struct {
	// Waiting says why nothing has been done yet. The caller may try again.
	Waiting []string `json:"waiting,omitempty"`
	Topics  []string `json:"topics,omitempty"` // that are now writable
	// Lag is that at which the copying ended, if the source was not asked. Behind has the partitions
	// of which the source is known to have had more, or of which nothing is known.
	Lag    *Lag        `json:"lag,omitempty"`
	Behind []Partition `json:"behind,omitempty"`
	// Split has the transactions of which this cluster may have only a part.
	Split []Transaction `json:"split_transactions,omitempty"`
	Findings
}

// A Transaction is the latest of one of the source's producers.
type Transaction struct {
	ProducerID int64 `json:"producer_id"`
	// TransactionalID is empty if the node has not learnt it from the source.
	TransactionalID string `json:"transactional_id"`
	// Aborted has the partitions in which it was open, and Ended those in which one of the producer's had lately ended.
	Aborted []string `json:"aborted_in,omitempty"`
	Ended   []string `json:"ended_in,omitempty"`
}

const (
	// RequestField carries a request to a node.
	RequestField  tagged.Field[Request]  = tagged.Mirror
	responseField tagged.Field[Response] = tagged.Mirror
)

// ErrNoMirrors is the answer of a broker that does not know the request.
var ErrNoMirrors = errors.New("the broker is no kauri, or one too old to mirror. --brokers names the cluster that is to have the copies")

// Call sends a request to a node. An error that the node gives is a [Refusal].
func Call(ctx context.Context, node kmsg.Requestor, request Request) (*Response, error) {
	carrier := kmsg.NewPtrDescribeClusterRequest()
	RequestField.Set(&carrier.UnknownTags, request)
	answer, err := carrier.RequestWith(ctx, node)
	if err != nil {
		return nil, err
	}
	if answer.ErrorCode != 0 {
		return nil, Refusal(text(answer.ErrorMessage))
	}
	response := responseField.Get(&answer.UnknownTags)
	if response == nil || response.Status == nil && response.Promotion == nil {
		return nil, ErrNoMirrors
	}
	return response, nil
}

// A Refusal is a node's answer that it will not or cannot do what was asked.
type Refusal string

func (r Refusal) Error() string { return string(r) }
