package kraft

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
)

// A recordKind is the apiKey of one of Kafka's metadata schemas.
type recordKind uint32

const (
	registerBroker       recordKind = 0
	unregisterBroker     recordKind = 1
	addTopic             recordKind = 2
	addPartition         recordKind = 3
	setConfig            recordKind = 4
	changePartition      recordKind = 5
	removeTopic          recordKind = 9
	addToken             recordKind = 10
	addUser              recordKind = 11
	setFeature           recordKind = 12
	setQuota             recordKind = 14
	takeProducerIDs      recordKind = 15
	addACL               recordKind = 18
	removeACL            recordKind = 19
	removeUser           recordKind = 22
	beginTransaction     recordKind = 23
	endTransaction       recordKind = 24
	abortTransaction     recordKind = 25
	removeToken          recordKind = 26
	clearEligible        recordKind = 28
	unregisterController recordKind = 29

	lastKnown = unregisterController
)

// readers has the kinds of record that an import needs, each with the latest version of its
// schema.
var readers = map[recordKind]struct {
	latest uint32
	apply  func(*Metadata, *reader) error
}{
	addTopic: {0, (*Metadata).addTopic}, removeTopic: {0, (*Metadata).removeTopic},
	addPartition: {2, (*Metadata).addPartition}, changePartition: {2, (*Metadata).changePartition},
	clearEligible: {0, (*Metadata).clearEligible}, setConfig: {0, (*Metadata).setConfig},
	takeProducerIDs: {0, (*Metadata).takeProducerIDs}, setFeature: {0, (*Metadata).setFeature},
	registerBroker: {4, (*Metadata).registerBroker}, unregisterBroker: {0, (*Metadata).unregisterBroker},
	addUser: {0, (*Metadata).addUser}, removeUser: {0, (*Metadata).removeUser},
	addACL: {0, (*Metadata).addACL}, removeACL: {0, (*Metadata).removeACL},
}

// A reader decodes the fields of one record, in the order of its schema.
type reader struct {
	kbin.Reader
	kind    recordKind
	version uint32
}

func openRecord(value []byte) (*reader, error) {
	const frameVersion = 1
	r := &reader{Reader: kbin.Reader{Src: value}}
	frame := r.Uvarint()
	r.kind, r.version = recordKind(r.Uvarint()), r.Uvarint()
	if !r.Ok() || frame != frameVersion {
		return nil, errors.New("this is no metadata record")
	}
	return r, nil
}

func (r *reader) brokers() (ids []int32) {
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		ids = append(ids, r.Int32())
	}
	return ids
}

// tags returns the tagged fields that end a struct.
func (r *reader) tags() map[uint32]*reader {
	fields := map[uint32]*reader{}
	for count := r.Uvarint(); count > 0 && r.Ok(); count-- {
		tag := r.Uvarint()
		fields[tag] = &reader{Reader: kbin.Reader{Src: r.Span(int(r.Uvarint()))}}
	}
	return fields
}

func (m *Metadata) apply(r *reader) (err error) {
	switch known, ok := readers[r.kind]; {
	case ok && r.version > known.latest:
		return fmt.Errorf("a record of type %d has version %d, from a later Kafka than this kauri can read", r.kind, r.version)
	case ok:
		err = known.apply(m, r)
	case r.kind > lastKnown:
		m.Unknown[uint32(r.kind)] = true
	default:
		m.applyOther(r)
	}
	if !r.Ok() {
		return fmt.Errorf("a record of type %d is cut short", r.kind)
	}
	return err
}

func (m *Metadata) addTopic(r *reader) error {
	name := r.CompactString()
	m.Topics[r.Uuid()] = &Topic{Name: name, Partitions: map[int32]*Partition{}}
	return metadata.CheckTopicName(name)
}

func (m *Metadata) topic(id metadata.ID) (*Topic, error) {
	if t := m.Topics[id]; t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("no topic has the id %s", id)
}

func (m *Metadata) removeTopic(r *reader) error {
	id := r.Uuid()
	t, err := m.topic(id)
	if err == nil {
		delete(m.Topics, id)
		delete(m.Settings, Resource{OfTopic, t.Name})
	}
	return err
}

func (m *Metadata) addPartition(r *reader) error {
	const eligibleTag = 1
	index := r.Int32()
	t, err := m.topic(r.Uuid())
	if err != nil {
		return err
	}
	r.brokers() // the replicas
	p := &Partition{ISR: r.brokers()}
	r.brokers() // those being removed
	r.brokers() // and added
	p.LastLeader, p.LeaderEpoch = r.Int32(), r.Int32()
	r.Int32() // the partition's epoch
	if r.version >= 1 {
		r.Span(max(int(r.CompactArrayLen()), 0) * len(metadata.ID{})) // the directories
	}
	if field := r.tags()[eligibleTag]; field != nil {
		p.Eligible = field.brokers()
	}
	t.Partitions[index] = p
	return nil
}

func (m *Metadata) changePartition(r *reader) error {
	const isrTag, leaderTag, eligibleTag, sameLeader = 0, 1, 6, -2
	index := r.Int32()
	t, err := m.topic(r.Uuid())
	if err != nil {
		return err
	}
	p, fields := t.Partitions[index], r.tags()
	if p == nil {
		return fmt.Errorf("%s has no partition %d", t.Name, index)
	}
	if field := fields[isrTag]; field != nil {
		p.ISR = field.brokers()
	}
	if field := fields[eligibleTag]; field != nil {
		p.Eligible = field.brokers()
	}
	if field := fields[leaderTag]; field != nil {
		leader := field.Int32()
		if leader != sameLeader {
			p.LeaderEpoch++
		}
		if leader >= 0 {
			p.LastLeader = leader
		}
	}
	return nil
}

func (m *Metadata) clearEligible(r *reader) error {
	name := r.CompactString()
	for _, t := range m.Topics {
		if name == "" || name == t.Name {
			for _, p := range t.Partitions {
				p.Eligible = nil
			}
		}
	}
	return nil
}

func (m *Metadata) setConfig(r *reader) error {
	of := Resource{ResourceKind(r.Int8()), r.CompactString()}
	name, value := r.CompactString(), r.CompactNullableString()
	switch {
	case value == nil:
		delete(m.Settings[of], name)
	case m.Settings[of] == nil:
		m.Settings[of] = settings.Values{name: *value}
	default:
		m.Settings[of][name] = *value
	}
	if of == (Resource{Kind: OfBroker}) && name == "min.insync.replicas" {
		m.current.minISR = true
	}
	return nil
}

func (m *Metadata) setFeature(r *reader) error {
	name, level := r.CompactString(), r.Int16()
	if name == "eligible.leader.replicas.version" && level > 0 {
		m.current.eligibleLeaders = true
	}
	return nil
}

// endBatch is called after each batch, and after a snapshot. Kafka writes its own
// min.insync.replicas in the batch that turns on eligible leader replicas, and an operator's in a
// batch by itself. In a snapshot the two cannot be told apart.
func (m *Metadata) endBatch() {
	if m.current.minISR {
		m.MinISRGenerated = m.current.eligibleLeaders
	}
	m.current = batchContents{}
}

func (m *Metadata) takeProducerIDs(r *reader) error {
	r.Int32() // the broker
	r.Int64() // and its epoch
	m.NextProducerID = max(m.NextProducerID, r.Int64())
	return nil
}

// applyOther tracks quotas and delegation tokens, only so that they can be named to the operator.
func (m *Metadata) applyOther(r *reader) {
	switch r.kind {
	case setQuota:
		var entity []string
		for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
			kind, name := r.CompactString(), r.CompactNullableString()
			r.tags()
			entity = append(entity, fmt.Sprintf("%s %q", kind, *cmp.Or(name, new("<default>"))))
		}
		slices.Sort(entity)
		id := fmt.Sprintf("the quota for %s: %s", strings.Join(entity, " and "), r.CompactString())
		m.others[otherKey{setQuota, id}] = fmt.Sprintf("%s=%v", id, r.Float64())
		if removed := r.Bool(); removed {
			delete(m.others, otherKey{setQuota, id})
		}
	case addToken:
		const timesBytes = 24
		owner := r.CompactString()
		r.CompactString() // who asked for it
		for renewers := r.CompactArrayLen(); renewers > 0 && r.Ok(); renewers-- {
			r.CompactString()
		}
		r.Span(timesBytes)
		m.others[otherKey{addToken, r.CompactString()}] = fmt.Sprintf("a delegation token of %q", owner)
	case removeToken:
		delete(m.others, otherKey{addToken, r.CompactString()})
	default: // the other kinds concern only Kafka's own workings
	}
}
