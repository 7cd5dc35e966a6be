package interop_test

import (
	"os/exec"
	"regexp"
	"testing"
)

// Both commands ask with a tagged field that Kafka does not know.
func TestStatusAndHealthWorkOnKafka(t *testing.T) {
	broker := jvm.StartBroker(t, nil)
	broker.CreateTopics(t, nil, "t")
	for want, args := range map[string][]string{`(?m)^\d+ .* up +yes +1 +1 +0$`: {"cluster", "status"}, "is healthy": {"health"}} {
		output, err := exec.CommandContext(t.Context(), kauriPath, append(args, "--brokers", broker.Addr)...).CombinedOutput()
		if err != nil || !regexp.MustCompile(want).Match(output) {
			t.Errorf("%v: %v after\n%s", args, err, output)
		}
	}
}
