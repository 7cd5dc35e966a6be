package mirror_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/testing/slow"
)

func TestTheMetricsShowTheLagAndAreDocumented(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	address, sourceBroker := peertest.FreeAddress(t), brokertest.Start(t)
	source := connect(t, []string{sourceBroker.Addr()})
	target := connect(t, []string{brokertest.Start(t, brokertest.Setting("metrics.listener", address)).Addr()})
	source.create("t", 1)
	// The source says that it has seven records, and sends none.
	sourceBroker.Intercept(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error) {
		got := kmsg.NewFetchResponseTopicPartition()
		got.HighWatermark = 7
		topic := kmsg.FetchResponseTopic{TopicID: request.(*kmsg.FetchRequest).Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{got}}
		return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{topic}}, nil
	})
	sourceBroker.Delay(int16(kmsg.Fetch), 20*time.Millisecond)
	target.mustCall(mirror.Request{Start: &mirror.Start{Source: source.addresses}})

	var scraped string
	eventually(t, "the metrics have the lag", func() bool {
		request, err := http.NewRequestWithContext(target.ctx, http.MethodGet, "http://"+address+"/metrics", nil)
		must(t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		scraped = string(body)
		return strings.Contains(scraped, `kauri_mirror_lag_records{topic="t"} 7`) && regexp.MustCompile(`kauri_mirror_lag_seconds\{topic="t"\} [1-9]`).MatchString(scraped)
	})
	says(t, scraped, "kauri_mirror_following 1")
	page, err := os.ReadFile("../../docs/monitoring.md")
	must(t, err)
	for _, name := range regexp.MustCompile(`# TYPE kauri_(mirror\w+)`).FindAllStringSubmatch(scraped, -1) {
		says(t, string(page), "`"+name[1]+"`")
	}
}
