package metadata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
)

// A Command is one change of the metadata. The log is replayed at each start, so
// what a released command does must never change: add another instead.
type Command interface {
	kind() string
	// apply edits m, whose Index is already this command's. After an error m is dropped.
	apply(m *Image) error
}

// commandKinds lists every command, under the version of the metadata that added it.
// A stored command carries that version, and is replayed by its rules.
var commandKinds = map[int][]func() Command{
	firstVersion: {
		blank[RegisterBroker], blank[SetBrokerSettings], blank[TakeProducerIDs],
		blank[CreateTopic], blank[DeleteTopic], blank[AddPartitions], blank[SetTopicSettings], blank[RaiseEpoch],
		blank[Fence], blank[Unfence], blank[Promote], blank[Demote], blank[UnregisterBroker],
		blank[ChangeISRs], blank[ReportReplicas], blank[Elect], blank[Reassign],
		blank[ChangeACLs], blank[ChangeUser],
	},
	StoredSettingsVersion: {blank[RaiseVersion], blank[StoreSettings], blank[NoteRefusedTopic]},
}

func versionOf(c Command) int {
	for version := LatestVersion; version > firstVersion; version-- {
		if slices.ContainsFunc(commandKinds[version], func(blank func() Command) bool { return blank().kind() == c.kind() }) {
			return version
		}
	}
	return firstVersion
}

func blank[T any, P interface {
	*T
	Command
}]() Command {
	return P(new(T))
}

// Apply returns the image after a command at an index. A refused command only
// moves the index.
func (m *Image) Apply(index uint64, c Command) (*Image, error) {
	next := m.clone()
	next.Index = index
	err := c.apply(next)
	if err != nil {
		next = m.clone()
		next.Index = index
	}
	return next, err
}

type envelope struct {
	Version int             `json:"version"`
	Kind    string          `json:"kind"`
	Command json.RawMessage `json:"command"`
}

func EncodeCommand(c Command) ([]byte, error) {
	body, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{versionOf(c), c.kind(), body})
}

func DecodeCommand(data []byte) (Command, error) {
	var e envelope
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, err
	}
	for _, blank := range commandKinds[e.Version] {
		if c := blank(); c.kind() == e.Kind {
			return c, decodeStrictly(e.Command, c)
		}
	}
	return nil, fmt.Errorf("%w: the command %q of version %d", manifest.ErrVersion, e.Kind, e.Version)
}

// decodeStrictly refuses a field that it does not know, since nodes that skipped
// it would come to differ from those that did not.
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

// TakeProducerIDs gives the sender the Count ids below the resulting NextProducerID.
type TakeProducerIDs struct {
	Count int64 `json:"count"`
}

func (TakeProducerIDs) kind() string { return "takeProducerIDs" }

func (c TakeProducerIDs) apply(m *Image) error {
	if c.Count <= 0 || m.NextProducerID+c.Count < 0 {
		return errors.New("there are no more producer ids")
	}
	m.NextProducerID += c.Count
	return nil
}
