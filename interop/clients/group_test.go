package clients_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/kauri/kauri/interop/kafka"
	"github.com/kauri/kauri/record"
)

var javaConsumerProtocol = java{kafka.Settings{"group.protocol": "consumer"}}

// spread writes each partition count records, and returns them all.
func (b *broker) spread(t testing.TB, topic string, partitions int32, prefix string, count int) (all []record.Record) {
	t.Helper()
	for p := range partitions {
		records := series(fmt.Sprintf("%s-%d-", prefix, p), count)
		b.fill(t, topic, p, records...)
		all = append(all, records...)
	}
	return all
}

func TestGroupResumes(t *testing.T) {
	b := startBroker(t)
	confluentConsumerProtocol := confluent
	confluentConsumerProtocol.protocol = "consumer"
	for _, c := range slices.Concat(clients, []client{
		{name: "java-848", driver: javaConsumerProtocol},
		{name: "confluent-kafka-848", driver: confluentConsumerProtocol},
		{name: "franz-go-848", driver: franz{protocol: "consumer"}},
	}) {
		t.Run(c.name, func(t *testing.T) {
			from := source{addr: b.addr, topic: b.createTopic(t, "topic", 3), group: nameFor(t, "group")}
			// Without a commit, the second member would start at the beginning too.
			for round, end := range []int64{5, 10} {
				sent := b.spread(t, from.topic, 3, fmt.Sprint("round", round), 5)
				same(t, "records", inAnyOrder(sent), inAnyOrder(c.consume(t, from, len(sent))))
				same(t, "committed offsets", map[int32]int64{0: end, 1: end, 2: end}, b.committed(t, from.group, from.topic))
			}
		})
	}
}

// A crew is the members of one group, with all that they have read.
type crew struct {
	members []consumer
	read    []record.Record
}

// poll polls every member once, and returns what each owns.
func (c *crew) poll(t testing.TB) (shares [][]int32) {
	t.Helper()
	for _, member := range c.members {
		records, owned := member.Poll(t)
		c.read, shares = append(c.read, records...), append(shares, owned)
	}
	return shares
}

// awaitBalance polls until each partition has one owner and the shares are even.
func (c *crew) awaitBalance(t testing.TB, partitions int) (shares [][]int32) {
	t.Helper()
	await(t, func() error {
		shares = c.poll(t)
		all := slices.Concat(shares...)
		even := !slices.ContainsFunc(shares, func(share []int32) bool {
			return len(share) < partitions/len(shares) || len(share) > partitions/len(shares)+1
		})
		slices.Sort(all)
		if !even || len(all) != partitions || len(slices.Compact(all)) != partitions {
			return fmt.Errorf("the members own %v", shares)
		}
		return nil
	})
	return shares
}

// handle polls until the members have read these records, and has them commit.
func (c *crew) handle(t testing.TB, sent []record.Record) {
	t.Helper()
	await(t, func() error {
		if shares := c.poll(t); len(c.read) < len(sent) {
			return fmt.Errorf("the members own %v, and have %d of %d records", shares, len(c.read), len(sent))
		}
		return nil
	})
	same(t, "records", inAnyOrder(sent), inAnyOrder(c.read))
	c.read = nil
	for _, member := range c.members {
		member.Commit(t)
	}
}

// Three members share seven partitions. One leaves, and the others take over
// from its commits.
func TestGroupShares(t *testing.T) {
	const partitions = 7
	classic := func(assignor string) java {
		return java{kafka.Settings{"partition.assignment.strategy": "org.apache.kafka.clients.consumer." + assignor}}
	}
	remote := func(assignor string) java {
		settings := maps.Clone(javaConsumerProtocol.settings)
		settings["group.remote.assignor"] = assignor
		return java{settings}
	}
	ranges := [][]int32{{0, 1, 2}, {3, 4}, {5, 6}}
	b := startBroker(t)
	for _, c := range []struct {
		name       string
		open       func(testing.TB, source) consumer
		protocol   string
		assignor   string
		three, two [][]int32 // where the assignor has only one answer
		sticky     bool
	}{
		{"java/range", classic("RangeAssignor").open, "Classic", "range", ranges, [][]int32{{0, 1, 2, 3}, {4, 5, 6}}, false},
		{"java/roundrobin", classic("RoundRobinAssignor").open, "Classic", "roundrobin", [][]int32{{0, 3, 6}, {1, 4}, {2, 5}}, [][]int32{{0, 2, 4, 6}, {1, 3, 5}}, false},
		{"java/sticky", classic("StickyAssignor").open, "Classic", "sticky", nil, nil, true},
		{"java/cooperative-sticky", classic("CooperativeStickyAssignor").open, "Classic", "cooperative-sticky", nil, nil, true},
		{"java-848/uniform", remote("uniform").open, "Consumer", "uniform", nil, nil, true},
		{"java-848/range", remote("range").open, "Consumer", "range", nil, nil, false},
		{"franz-go", franz{}.open, "Classic", "cooperative-sticky", nil, nil, true},
		{"franz-go-848", franz{protocol: "consumer"}.open, "Consumer", "uniform", nil, nil, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			from := source{addr: b.addr, topic: b.createTopic(t, "topic", partitions), group: nameFor(t, "group")}
			var group crew
			var before [][]int32
			for range 3 {
				group.members = append(group.members, c.open(t, from))
				before = group.awaitBalance(t, partitions)
			}
			// A client may fall back to the classic protocol without a word.
			b.shows(t, from.group+" "+c.protocol+" Stable", groupsTool, "--list", "--type", "--state")
			b.shows(t, from.group+` \S+ \(1\) `+c.assignor+" Stable 3", groupsTool, "--describe", "--state", "--group", from.group)
			group.handle(t, b.spread(t, from.topic, partitions, "three", 3))

			group.members[0].Close(t)
			group.members = group.members[1:]
			after := group.awaitBalance(t, partitions)
			group.handle(t, b.spread(t, from.topic, partitions, "two", 3))

			if c.three != nil {
				same(t, "shares of three", c.three, slices.SortedFunc(slices.Values(before), slices.Compare))
				same(t, "shares of two", c.two, slices.SortedFunc(slices.Values(after), slices.Compare))
			}
			for i, share := range before[1:] {
				if c.sticky && slices.ContainsFunc(share, func(p int32) bool { return !slices.Contains(after[i], p) }) {
					t.Errorf("a member that owned %v now owns %v", share, after[i])
				}
			}
		})
	}
}

func TestConsumerGroupsTool(t *testing.T) {
	b := startBroker(t)
	for name, c := range map[string]java{"classic": {}, "848": javaConsumerProtocol} {
		t.Run(name, func(t *testing.T) {
			topic, group := b.createTopic(t, "topic", 1), nameFor(t, "group")
			from := source{addr: b.addr, topic: topic, group: group}
			with := func(args ...string) []string { return append(args, "--group", group) }
			records := series("k", 10)
			b.fill(t, topic, 0, records[:6]...)
			member := c.open(t, from)
			take(t, member, 6)
			member.Commit(t)
			b.fill(t, topic, 0, records[6:]...)

			row := group + " " + topic + " 0 "
			b.run(t, group, groupsTool, "--list")
			b.shows(t, row+`6 10 4 \S+ /127.0.0.1 consumer-\S+`, groupsTool, with("--describe")...)
			b.shows(t, group+" .* 1 .*"+topic+":0.*", groupsTool, with("--describe", "--members", "--verbose")...)
			rewind := with("--reset-offsets", "--topic", topic, "--to-offset", "2", "--execute")
			b.run(t, "Error: Assignments can only be reset if the group .* is inactive.*", groupsTool, rewind...)
			b.run(t, ".*GroupNotEmptyException.*", groupsTool, with("--delete")...)
			b.run(t, ".*(?i:subscribed).*", groupsTool, with("--delete-offsets", "--topic", topic)...)

			member.Close(t)
			b.shows(t, group+" Empty", groupsTool, "--list", "--state")
			b.run(t, row+"2", groupsTool, rewind...)
			b.run(t, row+"2 10 8 - - -", groupsTool, with("--describe")...)
			same(t, "records after the reset", contents(records[2:]), contents(c.consume(t, from, 8)))

			b.shows(t, group+" Empty", groupsTool, "--list", "--state")
			b.run(t, topic+" 0 Successful", groupsTool, with("--delete-offsets", "--topic", topic)...)
			same(t, "committed offsets", map[int32]int64{}, b.committed(t, group, topic))
			b.run(t, "Deletion of requested consumer groups .* was successful.", groupsTool, with("--delete")...)
			b.run(t, "", groupsTool, "--list")
		})
	}
}
