package importer_test

import (
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/tool/importer"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
)

func TestARetentionThatKafkaCannotHaveRunWithIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*kafka)
		refused bool
	}{
		"the stock value":         {func(*kafka) {}, true},
		"no value":                {func(k *kafka) { delete(k.file(1), "log.retention.hours"); delete(k.file(2), "log.retention.hours") }, true},
		"one that keeps them":     {func(k *kafka) { k.configure("log.retention.hours=1000000") }, false},
		"the topic's own":         {func(k *kafka) { k.set(kraft.OfTopic, "orders", "retention.ms", "1000") }, false},
		"one that is chosen anew": {func(k *kafka) { k.Set = settings.Values{"log.retention.hours": "168"} }, false},
	} {
		k := newKafka(t)
		k.configure("log.retention.hours=168")
		k.write("1", kafkadir.RecoveryPointName, "0\n0\n")
		test.prepare(k)
		_, err := importer.NewPlan(k.Config)
		if (err != nil) != test.refused || err != nil && !strings.Contains(err.Error(), "orders-0 has records that Kafka kept") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
