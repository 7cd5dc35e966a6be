package health_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/health"
	"github.com/kauri/kauri/internal/testing/ailing"
)

func TestLagIsCountedWhereTheCoordinatorHasNoReplica(t *testing.T) {
	ailing.Run(t, ailing.None, func(t *testing.T, c *ailing.Cluster) {
		c.CreateTopic("single", 1, nil)
		client, offsets := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())), kadm.Offsets{}
		for index := range int32(3) {
			offsets.AddOffset("single", index, 1, -1)
			for range index + 2 {
				if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "single", Partition: index}).FirstErr(); err != nil {
					t.Fatal(err)
				}
			}
		}
		if err := kadm.NewClient(client).CommitAllOffsets(t.Context(), "behind", offsets); err != nil {
			t.Fatal(err)
		}
		var all string
		for _, n := range c.Nodes {
			_, metrics := n.Get("/metrics")
			all += metrics
		}
		for index := range 3 {
			if want := fmt.Sprintf("kauri_group_lag{group=\"behind\",partition=\"%d\",topic=\"single\"} %d\n", index, index+1); strings.Count(all, want) != 1 {
				t.Errorf("one node should have %s", want)
			}
		}
	})
}

func TestAnOpenTransactionAges(t *testing.T) {
	ailing.Run(t, ailing.OpenTransaction, func(t *testing.T, c *ailing.Cluster) {
		wantAnswer(t, c.Nodes[0], "/metrics", http.StatusOK, "\nkauri_oldest_open_transaction_seconds 0\n")
		ailing.OpenTransaction.Cause(c)
		time.Sleep(90 * time.Second)
		wantAnswer(t, c.Nodes[0], "/metrics", http.StatusOK, "\nkauri_oldest_open_transaction_seconds 90\n")
	})
}

func TestRefusalsAreCountedAndAStrangerLearnsNoDetails(t *testing.T) {
	ailing.Run(t, ailing.Refusals, func(t *testing.T, c *ailing.Cluster) {
		ailing.Refusals.Cause(c)
		ailing.LoneLow.Cause(c)
		time.Sleep(3 * time.Second)
		wantAnswer(t, c.Victim, "/metrics", http.StatusOK,
			`kauri_failed_logins_total{listener="PLAINTEXT"} 0`, `kauri_failed_logins_total{listener="SSL"} 1`,
			`kauri_acl_denials_total{operation="CREATE",resource="TOPIC"} 1`,
			`kauri_request_errors_total{api="CreateTopics",code="TOPIC_AUTHORIZATION_FAILED"} 1`,
			"kauri_certificate_expiry_timestamp_seconds{file=", "kauri_build_info{")
		report, err := c.Victim.Admin().Health(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if p, found := report.Find(health.DiskLow); !found || p.Detail != "" {
			t.Errorf("a client without rights is told %+v", report)
		}
	})
}
