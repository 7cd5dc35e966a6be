package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/cluster/peer/peertest"
)

// A Node is a broker in a process of its own, Kafka's or kauri's. Its address stays the same across restarts.
type Node struct {
	*Process
	// Addr is that of its PLAINTEXT listener, and Dir holds its partition directories.
	Addr, Dir string
}

// A Layout describes a Kafka cluster. Its internal topics have a replica on every node.
type Layout struct {
	Nodes int
	// Voters is how many of the nodes, from the first, are KRaft controllers too. With none, the cluster runs on ZooKeeper.
	Voters int
	// Settings go to every node.
	Settings Settings
	// SecureAddr is where a cluster of one node also listens, by SASL_SSL.
	SecureAddr string
	// Format has more flags for 'kafka-storage format'.
	Format []string
}

// StartCluster starts nodes with the ids 1, 2 and so on. It does not wait until they serve.
func (r Release) StartCluster(t testing.TB, layout Layout) (nodes []*Node) {
	t.Helper()
	replicas := fmt.Sprint(layout.Nodes)
	shared := brokerDefaults.with(Settings{
		"offsets.topic.replication.factor": replicas, "transaction.state.log.replication.factor": replicas,
		"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
	}).with(layout.Settings)
	var controllers, voters []string
	for i := range layout.Voters {
		controllers = append(controllers, peertest.FreeAddress(t))
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, controllers[i]))
	}
	if layout.Voters > 0 {
		shared["controller.quorum.voters"] = strings.Join(voters, ",")
	} else {
		shared["zookeeper.connect"], shared["zookeeper.connection.timeout.ms"] = r.startZooKeeper(t), fmt.Sprint(patience.Milliseconds())
		delete(shared, "process.roles")
		delete(shared, "controller.listener.names")
	}
	for i := range layout.Nodes {
		n := &Node{Addr: peertest.FreeAddress(t), Dir: t.TempDir()}
		listeners := "PLAINTEXT://" + n.Addr
		if layout.SecureAddr != "" {
			listeners += ",SASL_SSL://" + layout.SecureAddr
		}
		own := shared.with(Settings{"node.id": fmt.Sprint(i + 1), "log.dirs": n.Dir, "listeners": listeners, "advertised.listeners": listeners})
		if i < layout.Voters {
			own["listeners"] += ",CONTROLLER://" + controllers[i]
		} else if layout.Voters > 0 {
			own["process.roles"] = "broker"
		}
		config := own.Write(t)
		if layout.Voters > 0 {
			r.Format(t, config, layout.Format...)
		}
		n.Process = StartProcess(t, fmt.Sprint("Kafka's node ", i+1), r.Java("kafka.Kafka", config)...)
		nodes = append(nodes, n)
	}
	return nodes
}

func (r Release) startZooKeeper(t testing.TB) (address string) {
	address = peertest.FreeAddress(t)
	host, port, _ := strings.Cut(address, ":")
	config := Settings{"clientPortAddress": host, "clientPort": port, "dataDir": t.TempDir(), "admin.enableServer": "false"}.Write(t)
	StartProcess(t, "ZooKeeper", r.Java("org.apache.zookeeper.server.ZooKeeperServerMain", config)...)
	return address
}
