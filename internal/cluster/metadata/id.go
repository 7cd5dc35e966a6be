package metadata

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
)

// An ID names a topic, a cluster or a data directory.
type ID [16]byte

// NewID returns a random id. Like Kafka's, its text never starts with a dash.
func NewID() ID {
	for {
		var id ID
		_, _ = rand.Read(id[:]) // it never fails
		if id.String()[0] != '-' {
			return id
		}
	}
}

func (id ID) String() string     { return base64.RawURLEncoding.EncodeToString(id[:]) }
func (id ID) less(other ID) bool { return bytes.Compare(id[:], other[:]) < 0 }

// MarshalText writes the id as Kafka does.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%q is not an id", text)
	}
	*id = ID(raw)
	return nil
}
