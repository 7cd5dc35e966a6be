package differential

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/record"
)

const (
	connection = "connection"
	closed     = "closed"
	noError    = "NONE"
)

var (
	started = time.Now().UnixMilli()
	// past dates the records that are sent, so any later time is a broker's.
	past = started - time.Hour.Milliseconds()
)

// An answer has a response's fields by path, such as .Topics["a"].Partitions[0].Offset.
type answer map[string]string

func (a answer) values(field string) (values []string) {
	for path, value := range a {
		if strings.HasSuffix(path, "."+field) {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func (a answer) hasSuccess() bool { return slices.Contains(a.values("ErrorCode"), noError) }

func (a answer) codes() []string {
	return slices.DeleteFunc(a.values("ErrorCode"), func(code string) bool { return code == noError })
}

// outcome is the answer in a word.
func (a answer) outcome() string {
	return cmp.Or(a[connection], strings.Join(a.codes(), " "), noError)
}

func (a answer) differingPaths(b answer) []string {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(path string) bool { return a[path] == b[path] })
}

// masks number the ids that a broker chooses as they first appear. So they need
// not be equal, but must be used alike.
type masks map[string][]any

func (m masks) alias(kind string, id any) string {
	if !slices.Contains(m[kind], id) {
		m[kind] = append(m[kind], id)
	}
	return fmt.Sprintf("%s#%d", kind, slices.Index(m[kind], id)+1)
}

func (m masks) flatten(response kmsg.Response) answer {
	a := answer{}
	m.walk(a, "", "", reflect.ValueOf(response))
	if fetch, ok := response.(*kmsg.FetchResponse); ok { // its order decides who gets the bytes
		for _, topic := range fetch.Topics {
			for _, p := range topic.Partitions {
				a[".Order"] += fmt.Sprint(p.Partition, " ")
			}
		}
	}
	return a
}

// unmatched are the fields that are only wording, and those that kmsg keeps to itself.
var unmatched = []string{"ErrorMessage", "Documentation", "UnknownTags"}

func (m masks) walk(a answer, path, name string, v reflect.Value) {
	switch kind := v.Kind(); {
	case slices.Contains(unmatched, name):
	case (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		a[path] = "null"
	case kind == reflect.Pointer:
		m.walk(a, path, name, v.Elem())
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			m.walk(a, path+"."+field.Name, field.Name, value)
		}
	case name == "RecordBatches":
		m.batches(a, path, v.Bytes())
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		// Kafka sends most lists in the order of a hash table.
		seen := map[string]int{}
		for i := range v.Len() {
			key := m.keyOf(v.Index(i))
			seen[key]++
			if seen[key] > 1 {
				key += fmt.Sprint(" again ", seen[key]-1)
			}
			m.walk(a, path+"["+key+"]", "", v.Index(i))
		}
	case name == "Partitions":
		a[path] = fmt.Sprint(slices.Sorted(slices.Values(v.Interface().([]int32))))
	case name == "SubscribedTopics":
		a[path] = fmt.Sprint(slices.Sorted(slices.Values(v.Interface().([]string))))
	default:
		a[path] = m.leaf(name, v.Interface())
	}
}

var keyFields = []string{
	"Topic", "TopicID", "Partition", "Group", "MemberID", "TransactionalID", "ProducerID", "ResourceName", "Name", "Key", "ApiKey", "RelativeOffset",
}

func (m masks) keyOf(element reflect.Value) string {
	for _, name := range keyFields {
		if field := reflect.Indirect(element.FieldByName(name)); field.IsValid() && field.Interface() != "" {
			return m.leaf(name, field.Interface())
		}
	}
	return ""
}

func (m masks) leaf(name string, value any) string {
	number, _ := value.(int64)
	switch name {
	case "ErrorCode":
		if code := kerr.TypedErrorForCode(value.(int16)); code != nil {
			return code.Message
		}
		return noError
	case "TopicID":
		if value == [16]byte{} {
			return "no id"
		}
		return m.alias("topic", value)
	case "ProducerID":
		if number >= 0 {
			return m.alias("producer", value)
		}
	case "MemberID", "LeaderID":
		// The ids that scenarios choose are shorter than a UUID.
		if id, ok := value.(string); ok && len(id) >= 22 {
			return m.alias("member", id)
		}
	case "SessionID":
		if value != int32(0) {
			return m.alias("session", value)
		}
	case "Host", "ClusterID", "Dir":
		if value != "" {
			return "set"
		}
	case "Port":
		if port := reflect.ValueOf(value); port.CanInt() && port.Int() > 0 || port.CanUint() && port.Uint() > 0 {
			return "set"
		}
	case "TotalBytes", "UsableBytes", "FinalizedFeaturesEpoch":
		if number >= 0 {
			return "set"
		}
	case "Timestamp", "LogAppendTime", "StartTimestamp", "LastTimestamp":
		if number >= started {
			return "the broker's time"
		}
	}
	switch value.(type) {
	case string, []byte:
		return fmt.Sprintf("%q", value)
	}
	return fmt.Sprint(value)
}

func (m masks) batches(a answer, path string, data []byte) {
	a[path] = "not null"
	for len(data) > 0 {
		size, err := record.SizeOf(data)
		if err != nil || size > len(data) {
			a[path+".Stub"] = fmt.Sprint(len(data), " bytes")
			return
		}
		batch := record.Batch(data[:size])
		from := batch.Producer()
		text := fmt.Sprintf("to %d, leader epoch %d, attributes %x, by %s/%d/%d, at %s, CRC error %v:",
			batch.LastOffset(), batch.LeaderEpoch(), data[21:23], m.leaf("ProducerID", from.ID), from.Epoch, from.BaseSequence,
			m.leaf("Timestamp", batch.MaxTimestamp()), batch.CheckCRC())
		for r, err := range batch.Records(0) {
			text += fmt.Sprintf(" (%d %s %q %.20q %08x %v %v)",
				r.Offset, m.leaf("Timestamp", r.Timestamp.UnixMilli()), r.Key, r.Value, crc32.ChecksumIEEE(r.Value), r.Headers, err)
		}
		a[fmt.Sprintf("%s[%d]", path, batch.BaseOffset())], data = text, data[size:]
	}
}
