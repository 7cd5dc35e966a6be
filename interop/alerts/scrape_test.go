package alerts_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/ailing"
)

const scrapeInterval = 15 * time.Second

// A recording is what Prometheus would have stored of a cluster.
type recording struct {
	began   time.Time
	scrapes int
	series  map[string]map[int]string // the values by scrape, under the series' name with its labels
}

// record scrapes a cluster while it is well, and then for a time after a fault has struck.
func record(t *testing.T, fault ailing.Fault, lasts time.Duration) *recording {
	const wellFor = time.Minute
	r := &recording{series: map[string]map[int]string{}}
	ailing.Run(t, fault, func(_ *testing.T, c *ailing.Cluster) {
		r.began = time.Now()
		for due := time.Duration(0); due <= wellFor+lasts; due += scrapeInterval {
			time.Sleep(time.Until(r.began.Add(due)))
			for _, n := range c.Nodes {
				r.scrape(n)
			}
			r.scrapes++
			if due == wellFor {
				fault.Cause(c)
			}
		}
	})
	return r
}

func (r *recording) scrape(n *ailing.Node) {
	status, body := n.Get("/metrics")
	if body += "up 1"; status != http.StatusOK {
		body = "up 0"
	}
	for line := range strings.SplitSeq(body, "\n") {
		if strings.HasPrefix(line, "#") {
			continue
		}
		space := strings.LastIndex(line, " ")
		name, labels, _ := strings.Cut(strings.TrimSuffix(line[:space], "}"), "{")
		series := fmt.Sprintf(`%s{job="kauri",instance="node%d",%s}`, name, n.ID, labels)
		if r.series[series] == nil {
			r.series[series] = map[int]string{}
		}
		r.series[series][r.scrapes] = r.rebase(name, line[space+1:])
	}
}

// rebase counts a time from the first scrape, which for promtool is at 0.
func (r *recording) rebase(name, value string) string {
	var seconds float64
	if _, err := fmt.Sscan(value, &seconds); err != nil || seconds == 0 || !strings.HasSuffix(name, "_timestamp_seconds") {
		return value
	}
	return fmt.Sprint(int64(seconds) - r.began.Unix())
}

// input returns the series in promtool's notation. One that a scrape lacks goes stale, as in Prometheus.
func (r *recording) input() (all []object) {
	for series, byScrape := range r.series {
		values := make([]string, r.scrapes)
		for i := range values {
			switch {
			case byScrape[i] != "":
				values[i] = byScrape[i]
			case byScrape[i-1] != "":
				values[i] = "stale"
			default:
				values[i] = "_"
			}
		}
		all = append(all, object{"series": series, "values": strings.Join(values, " ")})
	}
	return all
}
