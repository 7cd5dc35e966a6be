package clients_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

const (
	reassignTool tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionTool tool = "org.apache.kafka.tools.LeaderElectionCommand"
	quorumTool   tool = "org.apache.kafka.tools.MetadataQuorumCommand"
	clusterTool  tool = "org.apache.kafka.tools.ClusterTool"
)

func TestClusterTools(t *testing.T) {
	c, b := startCluster(t)
	third := c.Nodes[2]
	b.run(t, "Created topic moved.", topicsTool, "--create", "--topic", "moved", "--replica-assignment", "3")
	records := series("k", 10)
	b.fill(t, "moved", 0, records...)
	placed := func(pattern string) {
		t.Helper()
		b.shows(t, "Topic: moved Partition: 0 "+pattern+" .*", topicsTool, "--describe", "--topic", "moved")
	}
	plan := func(replicas string) string {
		path := filepath.Join(t.TempDir(), "plan.json")
		check(t, os.WriteFile(path, fmt.Appendf(nil, `{"version":1,"partitions":[{"topic":"moved","partition":0,"replicas":[%s]}]}`, replicas), 0o600))
		return "--reassignment-json-file=" + path
	}
	// kafka-cluster takes its command before the address.
	unregister := func(pattern string, status int) error {
		out := jvm(t).Tool(t, string(clusterTool), "unregister", "--bootstrap-server", b.addr, "--id", "3")
		return expect(out.Stdout+out.Stderr, out.Status, pattern, status)
	}

	status := b.run(t, "LeaderId: [123]", quorumTool, "describe", "--status")
	check(t, expect(status, 0, `CurrentVoters: \[(\{"id": [123], [^}]*\}(, )?){3}\]`, 0))
	check(t, unregister(".*node 3 is up.*", 1))

	b.refuse(t, ".*it has no throttles.*", reassignTool, "--execute", "--throttle=1000", plan("1,2"))
	placed("Leader: 3 Replicas: 3")

	// The move cannot end while the only replica is down.
	third.Stop()
	check(t, unregister(".*node 3 still has replicas.*", 1))
	b.run(t, "Successfully started partition reassignment for moved-0", reassignTool, "--execute", plan("1,2"))
	b.run(t, `moved-0: replicas: [123,]{5}\. adding: 1,2\. removing: 3\.`, reassignTool, "--list")
	b.run(t, "Reassignment of partition moved-0 is still in progress.", reassignTool, "--verify", plan("1,2"))
	third.Restart()
	b.shows(t, "No partition reassignments found.", reassignTool, "--list")
	b.run(t, "Reassignment of partition moved-0 is completed.", reassignTool, "--verify", plan("1,2"))
	placed("Leader: 1 Replicas: 1,2 Isr: (1,2|2,1)")

	b.run(t, "Successfully started .*", reassignTool, "--execute", plan("2,1"))
	placed("Leader: 1 Replicas: 2,1")
	elect := []string{"--election-type", "preferred", "--topic", "moved", "--partition", "0"}
	b.run(t, `Successfully completed leader election \(PREFERRED\) for partitions moved-0`, electionTool, elect...)
	placed("Leader: 2 Replicas: 2,1")
	b.run(t, "Valid replica already elected for partitions moved-0", electionTool, elect...)

	third.Stop()
	check(t, unregister("Broker 3 is no longer registered.", 0))
	b.shows(t, `CurrentVoters: \[(\{"id": [12], [^}]*\}(, )?){2}\]`, quorumTool, "describe", "--status")
	same(t, "records", contents(records), contents(java{}.consume(t, source{addr: b.addr, topic: "moved"}, len(records))))
}
