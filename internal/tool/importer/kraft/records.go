package kraft

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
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
	apply  func(*Metadata, *reader)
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
	// invalid says why the record cannot be applied. Like a short read, it is looked at once the
	// record has been read.
	invalid error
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

func (m *Metadata) apply(r *reader) error {
	switch known, ok := readers[r.kind]; {
	case ok && r.version > known.latest:
		return fmt.Errorf("a record of type %d has version %d, from a later Kafka than this kauri can read", r.kind, r.version)
	case ok:
		known.apply(m, r)
	case r.kind > lastKnown:
		m.Unknown[uint32(r.kind)] = true
	default:
		m.applyOther(r)
	}
	if !r.Ok() {
		return fmt.Errorf("a record of type %d is cut short", r.kind)
	}
	return r.invalid
}

func (m *Metadata) addTopic(r *reader) {
	name := r.CompactString()
	m.Topics[r.Uuid()] = &Topic{Name: name, Partitions: map[int32]*Partition{}}
	r.invalid = metadata.CheckTopicName(name)
}

// topic returns nil, and marks the record invalid, if no topic has the id.
func (m *Metadata) topic(r *reader, id metadata.ID) *Topic {
	if m.Topics[id] == nil {
		r.invalid = fmt.Errorf("no topic has the id %s", id)
	}
	return m.Topics[id]
}

func (m *Metadata) removeTopic(r *reader) {
	id := r.Uuid()
	if t := m.topic(r, id); t != nil {
		delete(m.Topics, id)
		delete(m.Settings, Resource{OfTopic, t.Name})
	}
}

func (m *Metadata) addPartition(r *reader) {
	const eligibleTag = 1
	index := r.Int32()
	t := m.topic(r, r.Uuid())
	if t == nil {
		return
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
}

func (m *Metadata) changePartition(r *reader) {
	const isrTag, leaderTag, eligibleTag, sameLeader = 0, 1, 6, -2
	index := r.Int32()
	t := m.topic(r, r.Uuid())
	if t == nil {
		return
	}
	p, fields := t.Partitions[index], r.tags()
	if p == nil {
		r.invalid = fmt.Errorf("%s has no partition %d", t.Name, index)
		return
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
}

func (m *Metadata) clearEligible(r *reader) {
	name := r.CompactString()
	for _, t := range m.Topics {
		if name == "" || name == t.Name {
			for _, p := range t.Partitions {
				p.Eligible = nil
			}
		}
	}
}

func (m *Metadata) setConfig(r *reader) {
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
}

func (m *Metadata) setFeature(r *reader) {
	name, level := r.CompactString(), r.Int16()
	if name == "eligible.leader.replicas.version" && level > 0 {
		m.current.eligibleLeaders = true
	}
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

func (m *Metadata) takeProducerIDs(r *reader) {
	r.Int32() // the broker
	r.Int64() // and its epoch
	m.NextProducerID = max(m.NextProducerID, r.Int64())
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

// protocols are Kafka's security protocols, by their numbers.
var protocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

func (m *Metadata) registerBroker(r *reader) {
	id, b := r.Int32(), new(Broker)
	if r.version >= 2 {
		r.Bool() // whether it is migrating from ZooKeeper
	}
	r.Uuid()  // its incarnation
	r.Int64() // and its epoch
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		e := Endpoint{Name: r.CompactString(), Host: r.CompactString(), Port: int(r.Uint16())}
		protocol := int(r.Int16())
		if protocol < 0 || protocol >= len(protocols) {
			r.invalid = fmt.Errorf("broker %d has a listener of the unknown security protocol %d", id, protocol)
			return
		}
		e.Protocol = protocols[protocol]
		r.tags()
		b.Endpoints = append(b.Endpoints, e)
	}
	for count := r.CompactArrayLen(); count > 0 && r.Ok(); count-- {
		feature, _, highest := r.CompactString(), r.Int16(), r.Int16()
		r.tags()
		if feature == "metadata.version" {
			b.Release = highest
		}
	}
	m.Brokers[id] = b
}

func (m *Metadata) unregisterBroker(r *reader) {
	delete(m.Brokers, r.Int32())
}

// addUser reads a UserScramCredentialRecord, which replaces the user's credential for one hash.
func (m *Metadata) addUser(r *reader) {
	name := r.CompactString()
	c := auth.Credential{
		Hash: auth.Hash(r.Int8()), Salt: r.CompactBytes(), StoredKey: r.CompactBytes(), ServerKey: r.CompactBytes(), Iterations: int(r.Int32()),
	}
	if !c.Hash.Known() || len(c.StoredKey) != c.Hash.Size() || len(c.ServerKey) != c.Hash.Size() || c.Iterations < 1 {
		r.invalid = fmt.Errorf("the user %q has a credential that is neither SCRAM-SHA-256 nor SCRAM-SHA-512", name)
		return
	}
	m.dropCredential(name, c.Hash)
	m.Users[name] = append(m.Users[name], c)
	slices.SortFunc(m.Users[name], func(a, b auth.Credential) int { return int(a.Hash - b.Hash) })
}

func (m *Metadata) removeUser(r *reader) {
	m.dropCredential(r.CompactString(), auth.Hash(r.Int8()))
}

func (m *Metadata) dropCredential(name string, hash auth.Hash) {
	m.Users[name] = slices.DeleteFunc(m.Users[name], func(c auth.Credential) bool { return c.Hash == hash })
	if len(m.Users[name]) == 0 {
		delete(m.Users, name)
	}
}

func (m *Metadata) addACL(r *reader) {
	id := r.Uuid()
	m.ACLs[id] = acl.Rule{
		Kind: kmsg.ACLResourceType(r.Int8()), Name: r.CompactString(), Pattern: kmsg.ACLResourcePatternType(r.Int8()),
		Principal: r.CompactString(), Host: r.CompactString(),
		Operation: kmsg.ACLOperation(r.Int8()), Permission: kmsg.ACLPermissionType(r.Int8()),
	}
}

func (m *Metadata) removeACL(r *reader) {
	delete(m.ACLs, r.Uuid())
}
