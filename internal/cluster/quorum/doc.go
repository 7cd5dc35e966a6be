// Package quorum has the nodes agree on the cluster's metadata, as KRaft does for
// Kafka. It runs hashicorp/raft, whose log holds [metadata.Command]s and whose state
// machine is a [metadata.Image]. Every node is a member of raft, as a voter or not,
// and raft's leader is the cluster's controller. A lone node is a quorum of one.
//
// A command takes this path:
//
//  1. [Node.Propose] sends it to the controller, over the port's control channel.
//  2. The controller checks that every node can read it, and raft commits it.
//  3. Each node applies it and publishes the next image, which [Node.Watch] reports.
//  4. Propose returns once the node that proposed has that image.
//
// A [Node] is made of these parts:
//
//   - consensus is raft itself, with its log, snapshots, state machine and transport.
//   - controlClient and controlServer are the two ends of requests between nodes.
//   - sessions, on the controller, fences the brokers whose heartbeats have stopped.
//   - membership, on the controller, keeps raft's configuration in line with the metadata.
//   - bulletins are what the nodes tell each other of their disks. Raft's timeouts follow
//     them, and withdrawal takes a node with a sick disk out of the cluster.
//   - A [Roster] stands in for heartbeats and timeouts, in a cluster that a test runs in memory.
//
// These things always hold:
//
//   - Every node applies the same commands in the same order. A node that cannot read
//     or store one halts ([Node.Halted]). It never skips the command, and never panics.
//   - A node's name in raft includes the id of its data directory, so a node that has
//     lost its disk cannot vote as if it remembered its log.
//   - No sync.Mutex is held across a wait for the disk or the network, since that would
//     stall the clock of testing/synctest. Package iolock has the lock for that.
package quorum
