package mirror

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

const (
	dialTime = 5 * time.Second
	// askTime bounds a question that the source answers from memory.
	askTime = 15 * time.Second
	// transferTime lets a full fetch cross a slow link.
	transferTime = time.Minute
)

// A source is a client of the cluster that is mirrored.
type source struct {
	metadata.MirrorSource
	client *kgo.Client
	admin  *kadm.Client
}

// dial makes a client, which connects at its first request.
func (s *Service) dial(to metadata.MirrorSource) (*source, error) {
	secure, err := to.Login.TLSConfig()
	if err != nil {
		return nil, err
	}
	mechanism, err := to.Login.SASL()
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(to.Addresses...), kgo.ClientID("kauri-mirror"), kgo.SoftwareNameAndVersion("kauri", "mirror"), kgo.DisableClientMetrics(),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			return s.connect(ctx, network, address, secure)
		}),
		kgo.RequestTimeoutOverhead(transferTime), kgo.MetadataMinAge(10 * time.Millisecond),
		// Every pass is repeated anyway, and should say soon why it fails. These tries get past dead brokers.
		kgo.RequestRetries(len(to.Addresses) + 3), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}
	if mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	return &source{to, client, kadm.NewClient(client)}, nil
}

func (s *Service) connect(ctx context.Context, network, address string, secure *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	conn, err := s.Network.DialContext(ctx, network, address)
	if err != nil || secure == nil {
		return conn, err
	}
	secure = secure.Clone()
	secure.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
	secured := tls.Client(conn, secure)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // err says more
		return nil, err
	}
	return secured, nil
}

// A layout is the source's metadata, with each topic's partitions in order.
type layout struct {
	cluster string
	brokers []kmsg.MetadataResponseBroker
	topics  map[string]*kmsg.MetadataResponseTopic
}

// describeAny returns the named topics, or for nil all that the login may describe, of whichever cluster answers.
func (s *source) describeAny(ctx context.Context, names []string) (layout, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	if names != nil {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	}
	for i := range names {
		request.Topics[i].Topic = &names[i]
	}
	response, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return layout{}, s.unreachable(err)
	}
	l := layout{cluster: text(response.ClusterID), brokers: response.Brokers, topics: map[string]*kmsg.MetadataResponseTopic{}}
	for i, topic := range response.Topics {
		slices.SortFunc(topic.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
		l.topics[text(topic.Topic)] = &response.Topics[i]
	}
	return l, nil
}

var errOtherCluster = errors.New("another cluster answers at the source's address")

// describe is describeAny that accepts only the cluster with which the mirror began.
func (s *source) describe(ctx context.Context, names []string) (layout, error) {
	l, err := s.describeAny(ctx, names)
	if err == nil && l.cluster != s.Cluster {
		return layout{}, fmt.Errorf("%w: %q, and not %q", errOtherCluster, l.cluster, s.Cluster)
	}
	return l, err
}

var (
	errDeleted   = errors.New("its topic has been deleted at the source")
	errRecreated = errors.New("its topic has been deleted and made again at the source; to copy the new one, delete the topic here")
)

// original returns the source's topic of which a mirrored one is the copy.
func (l layout) original(copied *metadata.Topic) (*kmsg.MetadataResponseTopic, error) {
	topic, was := l.topics[copied.Name], copied.Mirrored.SourceID
	switch {
	case topic == nil || topic.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return nil, errDeleted
	case topic.ErrorCode != 0:
		return nil, refusal(topic.ErrorCode)
	case was != metadata.ID{} && topic.TopicID != metadata.ID{} && topic.TopicID != was:
		return nil, errRecreated
	}
	return topic, nil
}

func namesOf(topics []*metadata.Topic) []string {
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = topic.Name
	}
	return names
}

// refusal words an error code of the source, or returns nil for 0.
func refusal(code int16) error {
	switch err := kerr.TypedErrorForCode(code); {
	case code == 0:
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("the login lacks a right to its topic at the source: it needs READ and DESCRIBE_CONFIGS")
	default:
		return fmt.Errorf("the source answers %s", err.Message)
	}
}

// unreachable words the failure of a request, with advice for the causes that an operator can act on.
func (s *source) unreachable(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err)
	failed, _ := errors.AsType[*net.OpError](err)
	where, cause := strings.Join(s.Addresses, ","), err.Error()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		cause = "no answer"
	case untrusted:
		cause += "; give its authority as the truststore in --source-config"
	case failed != nil && failed.Op == "remote error":
		cause = fmt.Sprintf("it refused the connection (%v); see the keystore in --source-config", failed.Err)
	case failed != nil && failed.Op == "dial" && failed.Addr != nil: // the other brokers may be well
		where, cause = failed.Addr.String(), failed.Err.Error()
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		cause = "the user name or the password is wrong"
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		cause = "its listener lacks the sasl.mechanism " + s.Login.Mechanism
	case errors.Is(err, kerr.IllegalSaslState):
		cause = "its listener has no SASL; see security.protocol in --source-config"
	case notTLS || hungUp:
		cause = "what listens there needs another security.protocol in --source-config, or does not speak Kafka's protocol"
	}
	return fmt.Errorf("cannot use the source at %s: %s", where, cause)
}

func text(nullable *string) string { return *cmp.Or(nullable, new("")) }

// within gives one question to the source [askTime].
func within[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	return ask(ctx)
}
