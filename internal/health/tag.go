package health

// This file carries a report to the commands. Kafka's protocol has no place for one, so it
// travels as a tagged field of DescribeCluster. Only a request with that tag gets it, and
// Apache Kafka ignores the tag.

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// tag is far above Kafka's own, which count up from 0.
const tag = 0x6b61

// Ask makes a request ask for the node's report.
func Ask(request *kmsg.DescribeClusterRequest) { request.UnknownTags.Set(tag, []byte{}) }

// IsAsked reports whether a request has been through [Ask].
func IsAsked(request *kmsg.DescribeClusterRequest) bool {
	_, found := valueIn(&request.UnknownTags)
	return found
}

// Attach adds the report to a response.
func (r Report) Attach(response *kmsg.DescribeClusterResponse) {
	encoded, _ := json.Marshal(r) // it has only strings and numbers
	response.UnknownTags.Set(tag, encoded)
}

// Attached returns the report in a response, or nil if the broker sends none that can be read.
func Attached(response *kmsg.DescribeClusterResponse) *Report {
	report := new(Report)
	if encoded, found := valueIn(&response.UnknownTags); !found || json.Unmarshal(encoded, report) != nil {
		return nil
	}
	return report
}

func valueIn(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(key uint32, bytes []byte) {
		if key == tag {
			value, found = bytes, true
		}
	})
	return value, found
}
