package broker

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
)

var errTwice = kerrors.Refuse(kerr.InvalidRequest, "the request names this twice")

// distinct calls visit with the first item of each key, and says if there are more.
func distinct[T any, K comparable](items []T, key func(*T) K, visit func(item *T, twice bool)) {
	counts := make(map[K]int, len(items))
	for i := range items {
		counts[key(&items[i])]++
	}
	for i := range items {
		if k := key(&items[i]); counts[k] > 0 {
			visit(&items[i], counts[k] > 1)
			counts[k] = 0
		}
	}
}

func (b *Broker) createTopics(call *wire.Call, request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	defer b.catchUp()
	response := kmsg.NewPtrCreateTopicsResponse()
	name := func(t *kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	accepted := map[string]string{} // by their names in lower case
	create := func(topic *kmsg.CreateTopicsRequestTopic, answer *kmsg.CreateTopicsResponseTopic) error {
		if other, alike := accepted[strings.ToLower(topic.Topic)]; alike {
			if b.data.IgnoresCase() {
				return errCase(topic.Topic, other)
			}
			b.catchUp() // so that the other has its directories, should this one's names lead there
		}
		made, err := b.createTopic(call.Context, topic, request.TimeoutMillis, request.ValidateOnly)
		if !request.ValidateOnly {
			b.noteIfRefused(call.Context, topic, err)
		}
		if err == nil {
			accepted[strings.ToLower(topic.Topic)] = topic.Topic
			b.describeCreated(answer, made)
		}
		return err
	}
	distinct(request.Topics, name, func(topic *kmsg.CreateTopicsRequestTopic, twice bool) {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.Configs = topic.Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		err := errTwice
		if !twice {
			err = create(topic, &answer)
		}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		response.Topics = append(response.Topics, answer)
	})
	return response
}

// noteIfRefused keeps a topic whose own settings were refused from being auto-created without them.
func (b *Broker) noteIfRefused(ctx context.Context, topic *kmsg.CreateTopicsRequestTopic, outcome error) {
	isLasting := errors.Is(outcome, kerr.InvalidConfig) || errors.Is(outcome, kerr.InvalidReplicationFactor)
	if !isLasting || len(topic.Configs) == 0 || b.node.Image().WasRefused(topic.Topic) {
		return
	}
	// The client gets the refusal whether or not this is stored, and its next try comes here again.
	if _, err := b.propose(ctx, 0, metadata.NoteRefusedTopic{Name: topic.Topic}); err == nil {
		b.logger.Warn("a topic was refused with its settings, and will not be auto-created without them", "topic", topic.Topic, "error", outcome)
	}
}

func (b *Broker) describeCreated(answer *kmsg.CreateTopicsResponseTopic, made metadata.CreateTopic) {
	count, replicas := made.Placement.Shape()
	answer.TopicID, answer.NumPartitions, answer.ReplicationFactor = made.ID, count, int16(replicas)
	for _, d := range settings.DescribeTopic(made.Settings, b.topicLayers(b.node.Image(), replicas)) {
		answer.Configs = append(answer.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: d.Name, Value: shownValue(d, d.Origin), Source: int8(d.Source), IsSensitive: d.IsSecret(),
		})
	}
}

// createTopic leaves it to the caller to catch up.
func (b *Broker) createTopic(ctx context.Context, topic *kmsg.CreateTopicsRequestTopic, timeoutMillis int32, dryRun bool) (metadata.CreateTopic, error) {
	ignoresCase := b.data.IgnoresCase()
	if ignoresCase {
		b.naming.Lock()
		defer b.naming.Unlock()
	}
	image := b.node.Image()
	c, err := b.planTopic(image, topic)
	if err == nil && ignoresCase {
		err = checkCase(image, c.Name)
	}
	if err != nil {
		return c, err
	}
	count, replicas := c.Placement.Shape()
	resolved, _ := settings.ResolveTopic(c.Settings, b.topicLayers(image, replicas)) // they have been checked
	c.Placement.MinISR = resolved.MinInSync
	partitions := datadir.NewPartitions{
		Topic: c.Name, To: count, Assignment: c.Placement.Assignment, Adoption: replica.CheckAdoption(c.Settings, &resolved),
	}
	if err := b.data.CheckVacant(image, partitions); err != nil {
		// The directories may be those of another request for the same topic.
		return c, cmp.Or(c.Check(b.node.Image()), err)
	}
	if !dryRun {
		_, err = b.propose(ctx, timeoutMillis, c)
	}
	if !dryRun && err == nil {
		b.warnOfVendors(resource{kmsg.ConfigResourceTypeTopic, c.Name}, nil, c.Settings)
	}
	return c, err
}

func (b *Broker) planTopic(image *metadata.Image, topic *kmsg.CreateTopicsRequestTopic) (c metadata.CreateTopic, err error) {
	if isInternal(topic.Topic) {
		c = b.internalCreation(image, topic.Topic)
		return c, c.Check(image)
	}
	c = metadata.CreateTopic{Name: topic.Topic, ID: metadata.NewID(), Settings: settings.Values{}}
	if c.Placement, err = b.place(image, topic); err != nil {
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
	return c, b.checkTopicSettings(image, c.Settings)
}

func (b *Broker) checkTopicSettings(image *metadata.Image, values settings.Values) error {
	_, err := settings.ResolveTopic(values, b.layers(image))
	if err = cmp.Or(err, checkKnownEverywhere(image, values)); err != nil {
		return kerrors.Refuse(kerr.InvalidConfig, "%v", err)
	}
	return nil
}

func (b *Broker) place(image *metadata.Image, topic *kmsg.CreateTopicsRequestTopic) (metadata.Placement, error) {
	p := metadata.Placement{Limit: b.settings.MaxPartitions}
	if len(topic.ReplicaAssignment) == 0 {
		if p.Count = topic.NumPartitions; p.Count == -1 {
			p.Count = int32(b.settings.DefaultPartitions)
		}
		if p.Replicas = int(topic.ReplicationFactor); p.Replicas == -1 {
			p.Replicas = b.defaultReplicas(image)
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

func (b *Broker) deleteTopics(call *wire.Call, request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	defer b.catchUp()
	asked := request.Topics
	for _, name := range request.TopicNames {
		asked = append(asked, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ref := func(t *kmsg.DeleteTopicsRequestTopic) topicRef {
		return topicRef{orEmpty(t.Topic), t.TopicID, t.Topic == nil}
	}
	image := b.node.Image()
	key := func(t *kmsg.DeleteTopicsRequestTopic) topicRef { // a name and its id are one topic twice
		if topic := image.TopicByID(t.TopicID); topic != nil && t.Topic == nil {
			return topicRef{name: topic.Name}
		}
		return ref(t)
	}
	response := kmsg.NewPtrDeleteTopicsResponse()
	distinct(asked, key, func(named *kmsg.DeleteTopicsRequestTopic, twice bool) {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: named.Topic, TopicID: named.TopicID}
		topic, err := ref(named).in(b.node.Image())
		switch {
		case !b.expiry().DeleteTopics && request.Version < 3:
			err = kerrors.Refuse(kerr.InvalidRequest, "delete.topic.enable is false")
		case !b.expiry().DeleteTopics:
			err = kerrors.Refuse(kerr.TopicDeletionDisabled, "delete.topic.enable is false")
		case twice:
			err = errTwice
		case (named.Topic == nil) == (named.TopicID == metadata.ID{}):
			err = kerrors.Refuse(kerr.InvalidRequest, "give either a topic's name or its id")
		case err == nil && isInternal(topic.Name):
			err = kerrors.Refuse(kerr.InvalidTopicException, "%s is the broker's own, and cannot be deleted", topic.Name)
		case err == nil:
			answer.Topic, answer.TopicID = &topic.Name, topic.ID
			_, err = b.propose(call.Context, request.TimeoutMillis, metadata.DeleteTopic{ID: topic.ID})
		}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		response.Topics = append(response.Topics, answer)
	})
	return response
}

func (b *Broker) createPartitions(call *wire.Call, request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	defer b.catchUp()
	response := kmsg.NewPtrCreatePartitionsResponse()
	name := func(t *kmsg.CreatePartitionsRequestTopic) string { return t.Topic }
	distinct(request.Topics, name, func(topic *kmsg.CreatePartitionsRequestTopic, twice bool) {
		err := errTwice
		if !twice {
			err = b.addPartitions(call.Context, request, topic)
		}
		answer := kmsg.CreatePartitionsResponseTopic{Topic: topic.Topic}
		answer.ErrorCode, answer.ErrorMessage = kerrors.Describe(err)
		response.Topics = append(response.Topics, answer)
	})
	return response
}

func (b *Broker) addPartitions(ctx context.Context, request *kmsg.CreatePartitionsRequest, asked *kmsg.CreatePartitionsRequestTopic) error {
	image := b.node.Image()
	topic, err := topicRef{name: asked.Topic}.in(image)
	if err != nil {
		return err
	}
	if isInternal(topic.Name) {
		return kerrors.Refuse(kerr.InvalidTopicException, "%s is divided by a hash of its keys, so its partitions cannot change", topic.Name)
	}
	c := metadata.AddPartitions{ID: topic.ID, Total: asked.Count, Limit: b.settings.MaxPartitions}
	if asked.Assignment != nil { // an empty one is too short, not absent
		c.Assignment = [][]int32{}
	}
	for _, a := range asked.Assignment {
		c.Assignment = append(c.Assignment, a.Replicas)
	}
	if err = c.Check(image); err == nil {
		inForce, conflict := b.topicSettings(image, topic)
		err = b.data.CheckVacant(image, datadir.NewPartitions{
			Topic: topic.Name, From: int32(len(topic.Partitions)), To: c.Total, Assignment: c.Assignment,
			Adoption: cmp.Or(conflict, replica.CheckAdoption(topic.Settings, &inForce)),
		})
	}
	if err == nil && !request.ValidateOnly {
		_, err = b.propose(ctx, request.TimeoutMillis, c)
	}
	return err
}
