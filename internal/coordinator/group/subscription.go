package group

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/patterns"
)

// A Viewer limits a regular expression to the topics that a member's ACLs let it describe.
// Viewers that are equal see the same topics, and have the same String.
type Viewer interface {
	Sees(image *metadata.Image, topic string) bool
	String() string
}

// A subscription is shared by the members of a consumer-protocol group that want the same
// topics, so that it is resolved once for all of them.
type subscription struct {
	key     string
	names   []string
	regex   *regexp.Regexp // nil for none
	viewer  Viewer
	members int

	// These are set by resolve.
	topics   []*metadata.Topic // the subscribed topics that exist, sorted by name
	hidden   uint64            // a hash of the topics that match but are hidden from the viewer
	resolved *metadata.Image   // that they were resolved against
}

// subscriptions are the distinct subscriptions of one group.
type subscriptions struct {
	byKey  map[string]*subscription
	hash   int64
	hashed *metadata.Image // that hash was computed for, or nil if a subscription has changed since
}

// compile returns nil for an empty pattern, which means no pattern.
func compile(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	return patterns.Compile(pattern)
}

// matches reports whether a topic is named, or the pattern matches its whole name, as in Kafka.
func (s *subscription) matches(name string) bool {
	if _, named := slices.BinarySearch(s.names, name); named || s.regex == nil {
		return named
	}
	found := s.regex.FindStringIndex(name)
	return found != nil && found[0] == 0 && found[1] == len(name)
}

// subscribe moves one member from its old subscription, which may be nil, and returns the new one.
func (all *subscriptions) subscribe(old *subscription, names []string, pattern string, viewer Viewer) *subscription {
	key := fmt.Sprintf("%q%q", names, pattern)
	if pattern == "" {
		viewer = nil
	} else if viewer != nil {
		key += viewer.String()
	}
	s := all.byKey[key]
	if s == nil {
		regex, _ := compile(pattern) // a stored pattern that does not compile matches nothing
		s = &subscription{key: key, names: slices.Compact(slices.Sorted(slices.Values(names))), regex: regex, viewer: viewer}
		if all.byKey == nil {
			all.byKey = map[string]*subscription{}
		}
		all.byKey[key], all.hashed = s, nil
	}
	s.members++
	all.unsubscribe(old)
	return s
}

func (all *subscriptions) unsubscribe(s *subscription) {
	if s == nil {
		return
	}
	s.members--
	if s.members == 0 {
		delete(all.byKey, s.key)
		all.hashed = nil
	}
}

func (s *subscription) resolve(image *metadata.Image) {
	if s.resolved == image || s.regex != nil && s.isUnaffectedBy(image) {
		s.resolved = image
		return
	}
	s.resolved, s.topics, s.hidden = image, nil, 0
	if s.regex != nil {
		for topic := range image.Topics() {
			switch {
			case !s.matches(topic.Name):
			case s.viewer != nil && !s.viewer.Sees(image, topic.Name):
				s.hidden += xxhash.Sum64String(s.key + topic.Name)
			default:
				s.topics = append(s.topics, topic)
			}
		}
		return
	}
	for _, name := range s.names {
		if topic := image.Topic(name); topic != nil {
			s.topics = append(s.topics, topic)
		}
	}
}

// isUnaffectedBy spares a pattern from being matched against every topic at each change of the metadata.
func (s *subscription) isUnaffectedBy(image *metadata.Image) bool {
	if s.resolved == nil || !image.SharesACLs(s.resolved) {
		return false
	}
	return !slices.ContainsFunc(image.ChangesSince(s.resolved), func(c metadata.TopicChange) bool { return s.matches(cmp.Or(c.Now, c.Was).Name) })
}

// topicsHash resolves the subscriptions, and returns a hash that changes when their topics
// or those topics' partition counts do. A change bumps the group epoch.
func (all *subscriptions) topicsHash(image *metadata.Image) int64 {
	if all.hashed == image {
		return all.hash
	}
	var topics []*metadata.Topic
	var hidden uint64
	for _, s := range all.byKey {
		s.resolve(image)
		topics, hidden = append(topics, s.topics...), hidden+s.hidden
	}
	slices.SortFunc(topics, byName)
	var facts []byte
	for _, topic := range slices.Compact(topics) {
		facts = binary.BigEndian.AppendUint32(append(facts, topic.ID[:]...), uint32(topic.Partitions.Len()))
	}
	all.hash, all.hashed = int64(xxhash.Sum64(facts)+hidden), image
	return all.hash
}

func byName(a, b *metadata.Topic) int { return strings.Compare(a.Name, b.Name) }

func (c *consumerGroup) subscribedTopics() map[string]bool {
	names := map[string]bool{}
	for _, s := range c.byKey {
		s.resolve(c.config.Image())
		for _, name := range s.names {
			names[name] = true
		}
		for _, topic := range s.topics {
			names[topic.Name] = true
		}
	}
	return names
}
