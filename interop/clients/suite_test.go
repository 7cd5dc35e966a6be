package clients_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/security/auth/authtest"
)

// The tests of franz-go's package kgo that need a broker, less the word Test.
var (
	franzClaimed = strings.Fields(`
		Ping Issue648 Issue1034 UnknownGroupOffsetFetchPinned
		Client_Produce Issue769 Issue831 IssueProduceSyncManualPartitionNegativeDoesNotPanic
		Issue325 Issue337 Issue434 Issue810 Issue865 DirectPartitionPurge AddRemovePartitions
		PauseIssue489 PauseIssueOct2023 Pooling HookPollStart ConsumeMaxDecompressBatchBytes
		Client_ProduceLargeMessages IssueFetchLargerThanBrokerMaxReadBytes
		ConsumeRegex Issue523 GroupSimple GroupETL TxnEtl 848RegexBrokerResolves
		SCRAMAuth SCRAMAuthBadCredentials`)

	// These may skip themselves: one for a broker that lists Produce v0, five for
	// one without share groups, and one for want of OAUTHBEARER.
	franzOptional = strings.Fields(`
		IssueProduceBrokerTooOldFailsRecords
		ShareGroup ShareGroupETL ShareGroupAckOnClose ConsumeRegexShareSkipsInternal ShareGroupOffsetsAdmin
		OAuthAuth`)
)

func TestFranzGoSuite(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes minutes")
	}
	t.Run("one-node", func(t *testing.T) { runFranzSuite(t, startBroker(t).addr) })
	t.Run("three-nodes", func(t *testing.T) {
		c, _ := startCluster(t)
		runFranzSuite(t, c.Addrs()...)
	})
}

// runFranzSuite has each partition replicated on all of the nodes.
func runFranzSuite(t *testing.T, nodes ...string) {
	names := slices.Concat(franzClaimed, franzOptional)
	cmd := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-vet=off", "-timeout=15m",
		"-run", "^Test("+strings.Join(names, "|")+")$", "github.com/twmb/franz-go/pkg/kgo")
	// The caller's own KGO_ settings could name other brokers.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KGO_") }),
		"KGO_SEEDS="+strings.Join(nodes, ","), fmt.Sprint("KGO_TEST_RF=", len(nodes)), "KGO_TEST_RECORDS=10000", "KGO_LOG_LEVEL=none")
	// The SCRAM tests have a broker of their own, which is always kauri.
	cmd.Env = append(cmd.Env, "KGO_TEST_SCRAM=admin:secret", "KGO_TEST_SCRAM_SEEDS="+startSecured(t, "SASL_PLAINTEXT", authtest.NewAuthority(t)).addr)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	events, runErr := cmd.Output()

	outcomes, output := make(map[string]string), make(map[string]string)
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		check(t, json.Unmarshal(line, &event))
		name, _, isSubtest := strings.Cut(strings.TrimPrefix(event.Test, "Test"), "/")
		output[name] += event.Output
		switch {
		case !isSubtest && slices.Contains([]string{"pass", "fail", "skip"}, event.Action):
			outcomes[name] = event.Action
		case event.Action == "skip" && slices.Contains(franzClaimed, name):
			t.Errorf("%s skipped itself", event.Test)
		}
	}

	tally := make(map[string]int)
	for _, name := range names {
		outcome := outcomes[name]
		if outcome == "" {
			outcome = "fail" // it never ended, or never ran
		}
		tally[outcome]++
		fmt.Printf("%s Test%s\n", outcome, name)
		if outcome == "fail" || outcome == "skip" && slices.Contains(franzClaimed, name) {
			t.Errorf("Test%s did not pass:\n%s", name, output[name])
		}
	}
	fmt.Printf("franz-go on %s, replication factor %d: %d passed, %d failed, %d skipped\n",
		*brokerName, len(nodes), tally["pass"], tally["fail"], tally["skip"])
	if runErr != nil {
		t.Errorf("go test: %v\n%s%s", runErr, output[""], &stderr)
	}
}
