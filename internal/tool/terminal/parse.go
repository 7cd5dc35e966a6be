package terminal

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/kauri/kauri/record"
)

// maxMillis is in the year 2262, where Unix nanoseconds end. A larger number is
// a time in some finer unit.
const maxMillis = math.MaxInt64 / int64(time.Millisecond)

// leastMillis is in 1973. A time up to the year 5138 that is given in seconds is a smaller number.
const leastMillis = 100_000_000_000

// ErrSeconds marks a timestamp that is too early to be meant as milliseconds.
var ErrSeconds = errors.New("looks like seconds; give Unix milliseconds")

// ParseRecord reads a line of JSON as a [RecordPrinter] prints it. Only the value
// is required. The topic, partition and offset are dropped, since they tell
// where the record was and not what it is.
func ParseRecord(line []byte) (record.Record, error) {
	var r record.Record
	if !utf8.Valid(line) { // the decoder would replace such bytes
		return r, errors.New("JSON must be UTF-8; put other bytes in key_base64 or value_base64")
	}
	fields, err := parseObject(line, "topic", "partition", "offset", "timestamp", "headers")
	if err != nil {
		return r, err
	}
	// Otherwise a forgotten value would delete its key from a compacted topic.
	if fields["value"] == nil && fields["value_base64"] == nil {
		return r, errors.New(`the record has no value; for a tombstone write "value":null`)
	}
	if r.Key, r.Value, err = fields.keyAndValue(); err != nil {
		return r, err
	}
	if r.Timestamp, err = fields.timestamp(); err != nil {
		return r, err
	}
	r.Headers, err = fields.headers()
	return r, err
}

type object map[string]json.RawMessage

// parseObject refuses any field but key, value, their _base64 forms, and others.
func parseObject(data []byte, others ...string) (object, error) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return nil, errors.New(`not a JSON object such as {"key":"k","value":"v"}`)
	}
	var fields object
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("not one whole JSON object: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{"key", "key_base64", "value", "value_base64"}, name) && !slices.Contains(others, name) {
			return nil, fmt.Errorf("unknown field %.40q", name)
		}
	}
	return fields, nil
}

func (o object) keyAndValue() (key, value []byte, err error) {
	if key, err = o.bytes("key"); err == nil {
		value, err = o.bytes("value")
	}
	return key, value, err
}

// bytes returns nil for a field that is null or absent.
func (o object) bytes(name string) ([]byte, error) {
	field := name
	if o[name+"_base64"] != nil {
		field += "_base64"
		if o[name] != nil {
			return nil, fmt.Errorf("give %s or %s, not both", name, field)
		}
	}
	var text *string
	if o.decode(field, &text) != nil {
		return nil, fmt.Errorf("%s must be a string or null", field)
	}
	switch {
	case text == nil:
		return nil, nil
	case field == name:
		return append([]byte{}, *text...), nil
	}
	data, err := base64.StdEncoding.DecodeString(*text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return data, nil
}

func (o object) timestamp() (time.Time, error) {
	millis := record.NoTimestamp
	if o.decode("timestamp", &millis) != nil || millis < record.NoTimestamp || millis > maxMillis {
		return time.Time{}, fmt.Errorf("timestamp must be a whole number of Unix milliseconds, not %.40s", o["timestamp"])
	}
	if millis == record.NoTimestamp {
		return time.Time{}, nil
	}
	// A line with an offset is the copy of a stored record, whose time stays as it is.
	if millis < leastMillis && o["offset"] == nil {
		return time.Time{}, fmt.Errorf("the timestamp %d is in %d, and %w", millis, time.UnixMilli(millis).UTC().Year(), ErrSeconds)
	}
	return time.UnixMilli(millis), nil
}

func (o object) headers() ([]record.Header, error) {
	var list []json.RawMessage
	if o.decode("headers", &list) != nil {
		return nil, errors.New(`headers must be a list such as [{"key":"k","value":"v"}]`)
	}
	var headers []record.Header
	for i, data := range list {
		var key, value []byte
		fields, err := parseObject(data)
		if err == nil {
			key, value, err = fields.keyAndValue()
		}
		if err == nil && key == nil {
			err = errors.New("it has no key")
		}
		if err != nil {
			return nil, fmt.Errorf("header %d: %w", i+1, err)
		}
		headers = append(headers, record.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

// decode leaves target alone if the field is absent.
func (o object) decode(name string, target any) error {
	if o[name] == nil {
		return nil
	}
	return json.Unmarshal(o[name], target)
}
