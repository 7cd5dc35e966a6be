package health

// This file carries a report to the commands. Kafka's protocol has no place for one, so it
// travels as a tagged field of DescribeCluster. Only a request with that tag gets it.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/tagged"
)

const reportField tagged.Field[Report] = tagged.Health

// Ask makes a request ask for the node's report.
func Ask(request *kmsg.DescribeClusterRequest) { request.UnknownTags.Set(tagged.Health, []byte{}) }

// IsAsked reports whether a request has been through [Ask].
func IsAsked(request *kmsg.DescribeClusterRequest) bool {
	return tagged.Has(&request.UnknownTags, tagged.Health)
}

// Attach adds the report to a response.
func (r Report) Attach(response *kmsg.DescribeClusterResponse) {
	reportField.Set(&response.UnknownTags, r)
}

// Attached returns the report in a response, or nil if the broker sends none that can be read.
func Attached(response *kmsg.DescribeClusterResponse) *Report {
	return reportField.Get(&response.UnknownTags)
}
