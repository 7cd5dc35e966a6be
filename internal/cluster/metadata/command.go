package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
)

// A Command is one change of the metadata. Every node applies it, and does so again at each
// start, so what a released command does must never change: add another command instead.
type Command interface {
	// apply edits m, whose Index is already this command's. After an error m is dropped.
	apply(m *Image) error
}

// A commandKind is how raft's log names one type of command.
type commandKind struct {
	name    string
	version int // of the metadata that added it
	zero    Command
}

var commandKinds = []commandKind{
	{"registerBroker", firstVersion, RegisterBroker{}},
	{"fence", firstVersion, Fence{}},
	{"unfence", firstVersion, Unfence{}},
	{"promote", firstVersion, Promote{}},
	{"demote", firstVersion, Demote{}},
	{"unregisterBroker", firstVersion, UnregisterBroker{}},
	{"setBrokerSettings", firstVersion, SetBrokerSettings{}},
	{"takeProducerIDs", firstVersion, TakeProducerIDs{}},
	{"createTopic", firstVersion, CreateTopic{}},
	{"deleteTopic", firstVersion, DeleteTopic{}},
	{"addPartitions", firstVersion, AddPartitions{}},
	{"setTopicSettings", firstVersion, SetTopicSettings{}},
	{"raiseEpoch", firstVersion, RaiseEpoch{}},
	{"changeISRs", firstVersion, ChangeISRs{}},
	{"reportReplicas", firstVersion, ReportReplicas{}},
	{"elect", firstVersion, Elect{}},
	{"reassign", firstVersion, Reassign{}},
	{"changeACLs", firstVersion, ChangeACLs{}},
	{"changeUser", firstVersion, ChangeUser{}},
	{"raiseVersion", StoredSettingsVersion, RaiseVersion{}},
	{"storeSettings", StoredSettingsVersion, StoreSettings{}},
	{"noteRefusedTopic", StoredSettingsVersion, NoteRefusedTopic{}},
	{"startMirror", StoredSettingsVersion, StartMirror{}},
	{"stopMirror", StoredSettingsVersion, StopMirror{}},
	{"mirrorTopic", StoredSettingsVersion, MirrorTopic{}},
	{"mirrorACLs", StoredSettingsVersion, MirrorACLs{}},
	{"haltMirrored", StoredSettingsVersion, HaltMirrored{}},
	{"noteTombstones", StoredSettingsVersion, NoteTombstones{}},
	{"beginPromotion", StoredSettingsVersion, BeginPromotion{}},
	{"finishPromotion", StoredSettingsVersion, FinishPromotion{}},
}

// kindOf takes a command or a pointer to one.
func kindOf(c Command) commandKind {
	of := reflect.Indirect(reflect.ValueOf(c)).Type()
	return commandKinds[slices.IndexFunc(commandKinds, func(k commandKind) bool { return reflect.TypeOf(k.zero) == of })]
}

// Apply returns the image after the command at an index of raft's log. A refused command
// gives an error, and an image in which only the index has moved.
func (m *Image) Apply(index uint64, c Command) (*Image, error) {
	next := m.cloneAt(index)
	if err := c.apply(next); err != nil {
		return m.cloneAt(index), err
	}
	return next, nil
}

// An envelope is a command as raft's log holds it.
type envelope struct {
	Version int             `json:"version"`
	Kind    string          `json:"kind"`
	Command json.RawMessage `json:"command"`
}

// EncodeCommand returns a command as raft's log holds it.
func EncodeCommand(c Command) ([]byte, error) {
	body, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	kind := kindOf(c)
	return json.Marshal(envelope{kind.version, kind.name, body})
}

// DecodeCommand returns a pointer to the command, or [manifest.ErrVersion] for that of a later release.
func DecodeCommand(data []byte) (Command, error) {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, err
	}
	for _, kind := range commandKinds {
		if kind.name == e.Kind && kind.version == e.Version {
			c := reflect.New(reflect.TypeOf(kind.zero)).Interface().(Command)
			return c, decodeStrictly(e.Command, c)
		}
	}
	return nil, fmt.Errorf("%w: the command %q of version %d", manifest.ErrVersion, e.Kind, e.Version)
}

// decodeStrictly refuses a field that it does not know, since a node that skipped the
// field would come to differ from the nodes that know it.
func decodeStrictly[T any](data []byte, into T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%w: %w", manifest.ErrVersion, err)
	}
	return nil
}

// with returns a copy of m in which key has value.
func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	changed := make(map[K]V, len(m)+1)
	maps.Copy(changed, m)
	changed[key] = value
	return changed
}

// without returns a copy of m that lacks key.
func without[K comparable, V any](m map[K]V, key K) map[K]V {
	changed := maps.Clone(m)
	delete(changed, key)
	return changed
}

// TakeProducerIDs gives the sender a block of producer ids: the Count below the resulting NextProducerID.
type TakeProducerIDs struct {
	Count int64 `json:"count"`
}

func (c TakeProducerIDs) apply(m *Image) error {
	if c.Count <= 0 || m.NextProducerID+c.Count < 0 {
		return errors.New("there are no more producer ids")
	}
	m.NextProducerID += c.Count
	return nil
}
