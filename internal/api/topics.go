package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

// topicAPI creates, grows and deletes topics. It checks a request against the latest
// metadata and this broker's disk, and the controller checks the command again.
type topicAPI struct{ *Node }

func authorizeCreateTopics(c caller, request *kmsg.CreateTopicsRequest, handle func() *kmsg.CreateTopicsResponse) *kmsg.CreateTopicsResponse {
	refused := takeRefused(&request.Topics, func(t kmsg.CreateTopicsRequestTopic) error { return c.needCreate(t.Topic) },
		func(t kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
			return kmsg.CreateTopicsResponseTopic{Topic: t.Topic, ErrorCode: kerrors.Code(err), NumPartitions: -1, ReplicationFactor: -1}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	for i := range response.Topics {
		if t := &response.Topics[i]; t.ErrorCode == 0 && !c.may(opDescribeConfigs, aTopic(t.Topic)) {
			t.ConfigErrorCode, t.NumPartitions, t.ReplicationFactor, t.Configs = kerr.TopicAuthorizationFailed.Code, -1, -1, t.Configs[:0]
		}
	}
	return response
}

func (a topicAPI) createTopics(call *wire.Call, request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	defer a.ApplyAndAwait(mapped(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })...)
	name := func(t *kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	accepted := map[string]string{} // by their names in lower case
	create := func(topic *kmsg.CreateTopicsRequestTopic, answer *kmsg.CreateTopicsResponseTopic) error {
		if other, alike := accepted[strings.ToLower(topic.Topic)]; alike {
			if a.Data.IgnoresCase() {
				return errCase(topic.Topic, other)
			}
			a.ApplyAndAwait(other) // so the other topic has its directories, in case this topic's names lead to them
		}
		made, err := a.createTopic(call.Context, topic, request.TimeoutMillis, request.ValidateOnly)
		if !request.ValidateOnly {
			a.noteIfRefused(call.Context, topic, err)
		}
		if err == nil {
			accepted[strings.ToLower(topic.Topic)] = topic.Topic
			a.describeCreated(answer, made)
		}
		return err
	}
	return &kmsg.CreateTopicsResponse{Topics: distinct(request.Topics, name, func(topic *kmsg.CreateTopicsRequestTopic, twice bool) kmsg.CreateTopicsResponseTopic {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.Configs = topic.Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		err := errTwice
		if !twice {
			err = create(topic, &answer)
		}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		return answer
	})}
}

// noteIfRefused keeps a topic whose own settings were refused from being auto-created without
// them, under a default retention that nobody chose for it.
func (a topicAPI) noteIfRefused(ctx context.Context, topic *kmsg.CreateTopicsRequestTopic, outcome error) {
	isLasting := errors.Is(outcome, kerr.InvalidConfig) || errors.Is(outcome, kerr.InvalidReplicationFactor)
	if !isLasting || len(topic.Configs) == 0 || a.Latest().WasRefused(topic.Topic) {
		return
	}
	// The client gets the refusal whether or not this is stored, and its next try comes here again.
	if _, err := a.Propose(ctx, metadata.NoteRefusedTopic{Name: topic.Topic}); err == nil {
		a.Logger.Warn("a topic was refused with its settings, and will not be auto-created without them", "topic", topic.Topic, "error", outcome)
	}
}

func (a topicAPI) describeCreated(answer *kmsg.CreateTopicsResponseTopic, made metadata.CreateTopic) {
	count, replicas := made.Placement.Shape()
	answer.TopicID, answer.NumPartitions, answer.ReplicationFactor = made.ID, count, int16(replicas)
	for _, d := range settings.DescribeTopic(made.Settings, a.Settings.TopicLayers(a.Latest(), replicas)) {
		answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: d.Name, Value: shownValue(d, d.Origin), Source: int8(d.Source), IsSensitive: d.IsSecret(),
		})
	}
}

// createTopic commits a topic's creation. The caller applies the metadata afterwards, once for all
// its topics.
func (a topicAPI) createTopic(ctx context.Context, topic *kmsg.CreateTopicsRequestTopic, timeoutMillis int32, dryRun bool) (metadata.CreateTopic, error) {
	ignoresCase := a.Data.IgnoresCase()
	if ignoresCase {
		a.naming.Lock()
		defer a.naming.Unlock()
	}
	c, err := a.checkTopic(topic, ignoresCase, replica.CheckAdoption)
	if err != nil || dryRun {
		return c, err
	}
	if _, err = a.ProposeWithin(ctx, millis(timeoutMillis), c); err == nil {
		configAPI(a).warnOfVendors(resource{kmsg.ConfigResourceTypeTopic, c.Name}, nil, c.Settings)
	}
	return c, err
}

// checkTopic returns the command that creates a topic, once that has passed the checks of the
// metadata and of this broker's disk. checkAdoption says why it may not take over a log that it finds.
func (a topicAPI) checkTopic(topic *kmsg.CreateTopicsRequestTopic, ignoresCase bool, checkAdoption func(settings.Values, *settings.Topic) error) (metadata.CreateTopic, error) {
	image := a.Latest()
	c, err := a.planTopic(image, topic)
	if err == nil && ignoresCase {
		err = checkCase(image, c.Name)
	}
	if err != nil {
		return c, err
	}
	count, replicas := c.Placement.Shape()
	resolved, _ := settings.ResolveTopic(c.Settings, a.Settings.TopicLayers(image, replicas)) // they have been checked
	c.Placement.MinISR = resolved.MinInSync
	partitions := datadir.NewPartitions{
		Topic: c.Name, To: count, Assignment: c.Placement.Assignment, Adoption: checkAdoption(c.Settings, &resolved),
	}
	if err := a.Data.CheckVacant(image, partitions); err != nil {
		// The directories may be those of another request for the same topic.
		return c, cmp.Or(c.Check(a.Latest()), err)
	}
	return c, nil
}

func (a topicAPI) createWithDefaults(ctx context.Context, name string) (metadata.CreateTopic, error) {
	return a.createTopic(ctx, &kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}, 0, false)
}

func (a topicAPI) planTopic(image *metadata.Image, topic *kmsg.CreateTopicsRequestTopic) (c metadata.CreateTopic, err error) {
	if records.IsInternal(topic.Topic) {
		c = a.internalCreation(image, topic.Topic)
		return c, c.Check(image)
	}
	c = metadata.CreateTopic{Name: topic.Topic, ID: metadata.NewID(), Settings: settings.Values{}}
	if c.Placement, err = a.place(image, topic); err != nil {
		return c, err
	}
	for _, setting := range topic.Configs {
		if setting.Value == nil {
			return c, kerrors.Refuse(kerr.InvalidConfig, "%q has no value", setting.Name)
		}
		c.Settings[setting.Name] = *setting.Value
	}
	if err := c.Check(image); err != nil {
		return c, err
	}
	return c, configAPI(a).checkTopicSettings(image, c.Settings)
}

// place returns how many partitions a new topic gets, and where.
func (a topicAPI) place(image *metadata.Image, topic *kmsg.CreateTopicsRequestTopic) (metadata.Placement, error) {
	p := metadata.Placement{Limit: a.Settings.MaxPartitions}
	if len(topic.ReplicaAssignment) == 0 {
		if p.Count = topic.NumPartitions; p.Count == -1 {
			p.Count = int32(a.Settings.DefaultPartitions)
		}
		if p.Replicas = int(topic.ReplicationFactor); p.Replicas == -1 {
			p.Replicas = a.Settings.ReplicationFactor(image)
		}
		return p, nil
	}
	if topic.NumPartitions != -1 || topic.ReplicationFactor != -1 {
		return p, kerrors.Refuse(kerr.InvalidRequest, "with an assignment, the number of partitions and the replication factor must be -1")
	}
	p.Assignment = make([][]int32, len(topic.ReplicaAssignment))
	for _, a := range topic.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(p.Assignment) || p.Assignment[a.Partition] != nil {
			return p, kerrors.Refuse(kerr.InvalidReplicaAssignment, "the partitions must be numbered from 0, each once")
		}
		p.Assignment[a.Partition] = a.Replicas
	}
	return p, nil
}

// checkCase is for a file system that ignores case, as macOS's and Windows's do by default. Two
// topics whose names differ only in case would share their directories. It asks the metadata,
// since this node may have no partition of the other topic yet.
func checkCase(image *metadata.Image, name string) error {
	for _, own := range []string{metadata.MetadataTopic, records.OffsetsTopic, records.TransactionsTopic} {
		if differsInCase(name, own) {
			return errCase(name, own)
		}
	}
	for other := range image.NamesLike(name) {
		if differsInCase(name, other) {
			return errCase(name, other)
		}
	}
	return nil
}

func differsInCase(a, b string) bool { return len(a) == len(b) && a != b && strings.EqualFold(a, b) }

func errCase(name, other string) error {
	return kerrors.Refuse(kerr.InvalidTopicException, "%s differs from the topic %s only in case, which the broker's file system ignores", name, other)
}

func authorizeDeleteTopics(c caller, request *kmsg.DeleteTopicsRequest, handle func() *kmsg.DeleteTopicsResponse) *kmsg.DeleteTopicsResponse {
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	request.TopicNames = nil
	if c.may(opDelete, theCluster) {
		return handle()
	}
	refused := takeRefused(&request.Topics, func(t kmsg.DeleteTopicsRequestTopic) error {
		return c.needTopic(opDelete, topicRef{orEmpty(t.Topic), t.TopicID, t.Topic == nil})
	},
		func(t kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
			return kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a topicAPI) deleteTopics(call *wire.Call, request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	var deleted []string
	defer func() { a.ApplyAndAwait(deleted...) }()
	asked := request.Topics
	for _, name := range request.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(t *kmsg.DeleteTopicsRequestTopic) topicRef {
		return topicRef{orEmpty(t.Topic), t.TopicID, t.Topic == nil}
	}
	image := a.Latest()
	key := func(t *kmsg.DeleteTopicsRequestTopic) topicRef { // a name and its id are one topic twice
		if topic := image.TopicByID(t.TopicID); topic != nil && t.Topic == nil {
			return topicRef{name: topic.Name}
		}
		return ref(t)
	}
	return &kmsg.DeleteTopicsResponse{Topics: distinct(asked, key, func(named *kmsg.DeleteTopicsRequestTopic, twice bool) kmsg.DeleteTopicsResponseTopic {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: named.Topic, TopicID: named.TopicID}
		topic, err := ref(named).in(a.Latest())
		switch {
		case !a.Settings.Expiry(a.Latest()).DeleteTopics && request.Version < 3:
			err = kerrors.Refuse(kerr.InvalidRequest, "delete.topic.enable is false")
		case !a.Settings.Expiry(a.Latest()).DeleteTopics:
			err = kerrors.Refuse(kerr.TopicDeletionDisabled, "delete.topic.enable is false")
		case twice:
			err = errTwice
		case (named.Topic == nil) == (named.TopicID == metadata.ID{}):
			err = kerrors.Refuse(kerr.InvalidRequest, "give either a topic's name or its id")
		case err == nil && records.IsInternal(topic.Name):
			err = kerrors.Refuse(kerr.InvalidTopicException, "%s is the broker's own, and cannot be deleted", topic.Name)
		case err == nil:
			answer.Topic, answer.TopicID = &topic.Name, topic.ID
			deleted = append(deleted, topic.Name)
			_, err = a.ProposeWithin(call.Context, millis(request.TimeoutMillis), metadata.DeleteTopic{ID: topic.ID})
		}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		return answer
	})}
}

func authorizeCreatePartitions(c caller, request *kmsg.CreatePartitionsRequest, handle func() *kmsg.CreatePartitionsResponse) *kmsg.CreatePartitionsResponse {
	refused := takeRefused(&request.Topics, func(t kmsg.CreatePartitionsRequestTopic) error { return c.need(opAlter, aTopic(t.Topic)) },
		func(t kmsg.CreatePartitionsRequestTopic, err error) kmsg.CreatePartitionsResponseTopic {
			return kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: kerrors.Code(err)}
		})
	response := handle()
	response.Topics = append(response.Topics, refused...)
	return response
}

func (a topicAPI) createPartitions(call *wire.Call, request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	defer a.ApplyAndAwait(mapped(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })...)
	name := func(t *kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	return &kmsg.CreatePartitionsResponse{Topics: distinct(request.Topics, name, func(topic *kmsg.CreatePartitionsRequestTopic, twice bool) kmsg.CreatePartitionsResponseTopic {
		err := errTwice
		if !twice {
			err = a.addPartitions(call.Context, request, topic)
		}
		answer := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		return answer
	})}
}

func (a topicAPI) addPartitions(ctx context.Context, request *kmsg.CreatePartitionsRequest, asked *kmsg.CreatePartitionsRequestTopic) error {
	image := a.Latest()
	topic, err := topicRef{name: asked.Topic}.in(image)
	if err != nil {
		return err
	}
	if records.IsInternal(topic.Name) {
		return kerrors.Refuse(kerr.InvalidTopicException, "%s is divided by a hash of its keys, so its partitions cannot change", topic.Name)
	}
	if topic.Mirrored != nil {
		return replica.ErrMirrored
	}
	c := metadata.AddPartitions{ID: topic.ID, Total: asked.Count, Limit: a.Settings.MaxPartitions}
	if asked.Assignment != nil { // an empty one is too short, not absent
		c.Assignment = [][]int32{}
	}
	for _, a := range asked.Assignment {
		c.Assignment = append(c.Assignment, a.Replicas)
	}
	if err = c.Check(image); err == nil {
		inForce, conflict := a.Settings.Topic(image, topic)
		err = a.Data.CheckVacant(image, datadir.NewPartitions{
			Topic: topic.Name, From: int32(topic.Partitions.Len()), To: c.Total, Assignment: c.Assignment,
			Adoption: cmp.Or(conflict, replica.CheckAdoption(topic.Settings, &inForce)),
		})
	}
	if err == nil && !request.ValidateOnly {
		_, err = a.ProposeWithin(ctx, millis(request.TimeoutMillis), c)
	}
	return err
}

// EnsureTopic creates one of the topics that a broker is started with, unless it exists, with
// the default replication factor. Every node of a cluster may do so at once. A topic that exists
// is never changed; if it is not as asked, a warning says so. A count of 0 means num.partitions.
func (n *Node) EnsureTopic(ctx context.Context, name string, count int32, values settings.Values) error {
	request := newTopicRequest(name, cmp.Or(count, -1), values)
	err := member.Insist(ctx, func() error { _, err := topicAPI{n}.createTopic(ctx, &request, 0, false); return err })
	if !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	if have := n.Latest().Topic(name); have != nil && !isAsAsked(have, count, values) {
		n.Logger.Warn("a topic exists with other partitions or settings, and keeps them; see 'kauri topic alter'", "topic", name)
	}
	return nil
}

// newTopicRequest asks for a topic with the default replication factor.
func newTopicRequest(name string, partitions int32, values settings.Values) kmsg.CreateTopicsRequestTopic {
	request := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for setting, value := range values {
		request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting, Value: &value})
	}
	return request
}

func isAsAsked(topic *metadata.Topic, count int32, values settings.Values) bool {
	alike := count == 0 || int(count) == topic.Partitions.Len()
	for name, value := range values {
		alike = alike && topic.Settings[name] == value
	}
	return alike
}

// internalTopic returns __consumer_offsets or __transaction_state, and creates it at its first
// use.
func (a topicAPI) internalTopic(ctx context.Context, name string) (*metadata.Topic, error) {
	if topic := a.Image().Topic(name); topic != nil {
		return topic, nil
	}
	_, err := a.createWithDefaults(ctx, name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, kerrors.Refuse(kerr.CoordinatorNotAvailable, "%s could not be created: %v", name, err)
	}
	a.ApplyAndAwait(name)
	return a.Image().Topic(name), nil
}

// internalCreation returns the command that creates a coordinator's topic, whatever a client's
// request for it says.
func (a topicAPI) internalCreation(image *metadata.Image, name string) metadata.CreateTopic {
	shape := a.Settings.InternalTopic(name)
	c := metadata.CreateTopic{
		Name: name, ID: metadata.NewID(),
		Placement: metadata.Placement{
			Count: int32(shape.Partitions), Replicas: min(shape.Replicas, len(image.Voters)),
			Limit: a.Settings.MaxPartitions + a.Settings.Groups.Topic.Partitions + a.Settings.Transactions.Topic.Partitions,
		},
		// The defaults for other topics must not reach these.
		Settings: settings.Values{
			settings.CleanupPolicy: "compact", "segment.bytes": strconv.Itoa(shape.SegmentBytes),
			"max.message.bytes": strconv.Itoa(record.DefaultLimit), "unclean.leader.election.enable": "false",
		},
	}
	// The settings of a lone Kafka have transaction.state.log.min.isr=1. That value is not
	// stored, so that the topic gets the safer default once the cluster has grown.
	if least := a.Settings.Transactions.MinInSync; name == records.TransactionsTopic && least > 1 {
		c.Settings["min.insync.replicas"] = strconv.Itoa(least)
	}
	return c
}
