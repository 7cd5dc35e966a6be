package settings

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// checkFounding keeps a node from becoming a cluster of its own when its settings were written for
// one member of a larger Kafka cluster. kauri finds other nodes neither through ZooKeeper nor
// through controller.quorum.bootstrap.servers. So each such node would start alone, and clients
// would write to clusters that know nothing of each other.
func (b *Broker) checkFounding(static Values) (warnings []string, err error) {
	if b.Cluster.Join != "" || len(b.Cluster.Voters) > 0 {
		return nil, nil
	}
	const roles, bootstrap, zooKeeper = "process.roles", "controller.quorum.bootstrap.servers", "zookeeper.connect"
	refuse := func(name, why string) ([]string, error) {
		return nil, fmt.Errorf("%s=%.100q %s, but this node would form a cluster of its own. "+
			"Name its cluster with --controllers or --join, or remove the setting if it is meant to run alone", name, static[name], why)
	}
	controllers, zooKeepers := SplitList(static[bootstrap]), SplitList(static[zooKeeper])
	switch {
	case hasRole(static[roles], "broker") && !hasRole(static[roles], "controller"):
		return refuse(roles, "says that the controllers are other nodes")
	case len(controllers) > 1:
		return refuse(bootstrap, "names several controllers")
	case len(controllers) == 1 && !b.isOwnController(controllers[0]):
		return refuse(bootstrap, "names another node as the controller")
	case len(zooKeepers) == 0 || b.NodeID == 0 && len(zooKeepers) == 1:
		// A cluster has at most one broker 0, so Kafka's stock file cannot found a second.
		return nil, nil
	case b.NodeID > 1 || len(zooKeepers) > 1 || b.Groups.Topic.Replicas > 1:
		// A lone Kafka must lower offsets.topic.replication.factor to 1 to have consumer groups.
		return refuse(zooKeeper, "and the settings beside it are those of one broker among several")
	}
	return []string{zooKeeper + ": this node is a cluster of its own, and finds no other broker by ZooKeeper"}, nil
}

// isOwnController reports whether HOST:PORT is where this node's controller listener would be.
func (b *Broker) isOwnController(address string) bool {
	host, port, _ := net.SplitHostPort(address) // the setting's field has checked it
	if _, ownPort, err := net.SplitHostPort(b.Cluster.Bound); err == nil && port != ownPort {
		return false
	} else if err != nil && b.NodeID > 1 { // with no port to compare, the address may be node 1's on the same machine
		return false
	}
	machine, _ := os.Hostname() // without it, the listeners' hosts still count
	ownHosts := []string{"localhost", machine}
	for _, item := range SplitList(b.listeners.bound + "," + b.listeners.advertised) {
		if ownHost, _, err := net.SplitHostPort(item[strings.LastIndex(item, "/")+1:]); err == nil {
			ownHosts = append(ownHosts, ownHost)
		}
	}
	return net.ParseIP(host).IsLoopback() || slices.ContainsFunc(ownHosts, func(own string) bool { return strings.EqualFold(own, host) })
}
