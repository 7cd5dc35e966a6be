package group

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/internal/kafka/records"
)

func (m *cluster) assignees(wants ...[]string) []assignee {
	var all subscriptions
	assignees := make([]assignee, len(wants))
	for i, topics := range wants {
		assignees[i].subscription = all.subscribe(nil, topics, "", nil)
	}
	all.topicsHash(m.image)
	return assignees
}

func withPrevious(assignees []assignee, plan []records.Assignment) []assignee {
	for i := range plan {
		assignees[i].previous = plan[i]
	}
	return assignees
}

// show writes each assignee's partitions as topic and index.
func show(plan []records.Assignment) string {
	var assignees []string
	for _, a := range plan {
		var words []string
		for _, p := range a {
			words = append(words, fmt.Sprintf("%s%d", bytes.TrimRight(p.Topic[:], "\x00"), p.Index))
		}
		assignees = append(assignees, strings.Join(words, " "))
	}
	return strings.Join(assignees, " | ")
}

func TestWorkedExamples(t *testing.T) {
	for _, c := range []struct {
		assignor   string
		partitions []int // of topics a, b and c
		wants      string
		plan       string
	}{
		{"range", []int{7}, "a a a", "a0 a1 a2 | a3 a4 | a5 a6"},
		{"range", []int{7}, "a a", "a0 a1 a2 a3 | a4 a5 a6"},
		{"range", []int{8}, "a a a", "a0 a1 a2 | a3 a4 a5 | a6 a7"},
		{"range", []int{10}, "a a a", "a0 a1 a2 a3 | a4 a5 a6 | a7 a8 a9"},
		{"range", []int{11}, "a a a", "a0 a1 a2 a3 | a4 a5 a6 a7 | a8 a9 a10"},
		{"range", []int{7, 7}, "ab ab ab", "a0 a1 a2 b0 b1 b2 | a3 a4 b3 b4 | a5 a6 b5 b6"},
		{"range", []int{2}, "a a a", "a0 | a1 | "},
		{"roundrobin", []int{7}, "a a a", "a0 a3 a6 | a1 a4 | a2 a5"},
		{"roundrobin", []int{7}, "a a", "a0 a2 a4 a6 | a1 a3 a5"},
		{"roundrobin", []int{3, 3}, "ab ab ab", "a0 b0 | a1 b1 | a2 b2"},
		{"roundrobin", []int{1, 2, 3}, "a ab abc", "a0 | b0 | b1 c0 c1 c2"},
		{"uniform", []int{1, 2, 3}, "a ab abc", "a0 | b0 b1 | c0 c1 c2"},
	} {
		var m cluster
		for i, count := range c.partitions {
			m.create("abc"[i:i+1], count)
		}
		var wants [][]string
		for want := range strings.FieldsSeq(c.wants) {
			wants = append(wants, strings.Split(want, ""))
		}
		same(t, c.assignor+" for "+c.wants, show(assignors[c.assignor](m.assignees(wants...))), c.plan)
	}

	var m cluster
	m.create("a", 7)
	assignees := m.assignees([]string{"a"}, []string{"a"}, []string{"a"})
	before := assignUniform(assignees)
	same(t, "uniform", show(before), "a0 a3 a6 | a1 a4 | a2 a5")
	same(t, "uniform after the first dies", show(assignUniform(withPrevious(assignees, before)[1:])), "a0 a1 a4 a6 | a2 a3 a5")
}

// score is how uneven a plan is, and how many partitions it takes from their owners.
func score(assignees []assignee, owners map[records.TopicIDPartition]int) (result [2]int) {
	loads := make([]int, len(assignees))
	for p, i := range owners {
		result[0] += 2*loads[i] + 1 // the sum of the squares
		loads[i]++
		if !assignees[i].previous.Has(p) && slices.ContainsFunc(assignees, func(s assignee) bool { return s.previous.Has(p) }) {
			result[1]++
		}
	}
	return result
}

// bestScore tries every plan.
func bestScore(assignees []assignee, takers map[records.TopicIDPartition][]int, left []records.TopicIDPartition, owners map[records.TopicIDPartition]int) [2]int {
	if len(left) == 0 {
		return score(assignees, owners)
	}
	best := [2]int{1 << 30}
	for _, i := range takers[left[0]] {
		owners[left[0]] = i
		if s := bestScore(assignees, takers, left[1:], owners); slices.Compare(s[:], best[:]) < 0 {
			best = s
		}
	}
	return best
}

func TestPlansAreCompleteAndUniformIsTheBestThereIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 5 {
			checkAssignors(t)
		}
	})
}

func checkAssignors(t *rapid.T) {
	var m cluster
	names := []string{"a", "b", "c"}
	for _, name := range names {
		m.create(name, rapid.IntRange(1, 3).Draw(t, name))
	}
	wants := rapid.SliceOfN(rapid.SliceOfDistinct(rapid.SampledFrom(names), rapid.ID), 1, 4).Draw(t, "subscriptions")
	assignees, takers := m.assignees(wants...), map[records.TopicIDPartition][]int{}
	for topic := range m.image.Topics() {
		for index := range topic.Partitions.Len() {
			p := records.TopicIDPartition{Topic: topic.ID, Index: int32(index)}
			if owner := rapid.IntRange(-1, len(assignees)-1).Draw(t, "owner"); owner >= 0 {
				assignees[owner].previous = append(assignees[owner].previous, p)
			}
			for i := range assignees {
				if slices.Contains(wants[i], topic.Name) {
					takers[p] = append(takers[p], i)
				}
			}
		}
	}
	for name, assign := range assignors {
		plan, owners, perTopic := assign(assignees), map[records.TopicIDPartition]int{}, map[[16]byte]map[int]int{}
		for i, a := range plan {
			for _, p := range a {
				if _, twice := owners[p]; twice || !slices.Contains(takers[p], i) {
					t.Fatalf("%s: %s", name, show(plan))
				}
				owners[p] = i
				if perTopic[p.Topic] == nil {
					perTopic[p.Topic] = map[int]int{}
				}
				perTopic[p.Topic][i]++
			}
		}
		same(t, name+": partitions assigned", len(owners), len(takers))
		if name == "uniform" {
			same(t, "unevenness and moves of "+show(plan), score(assignees, owners), bestScore(assignees, takers, slices.Collect(maps.Keys(takers)), map[records.TopicIDPartition]int{}))
			continue
		}
		for p, assignees := range takers {
			for _, i := range assignees {
				if counts := perTopic[p.Topic]; counts[owners[p]] > counts[i]+1 {
					t.Fatalf("%s is uneven within a topic: %s", name, show(plan))
				}
			}
		}
	}
}

// BenchmarkAssign has 1,000 members and 100 topics of 100 partitions. With mixed
// subscriptions, each member wants one of 100 runs of ten topics.
func BenchmarkAssign(b *testing.B) {
	var m cluster
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint("topic", i))
		m.create(names[i], 100)
	}
	for _, mixed := range []bool{false, true} {
		wants := slices.Repeat([][]string{names}, 1000)
		for i := range wants {
			if mixed {
				wants[i] = slices.Concat(names, names)[i%100:][:10]
			}
		}
		for _, name := range slices.Sorted(maps.Keys(assignors)) {
			assign := assignors[name]
			fresh := m.assignees(wants...)
			joined := withPrevious(slices.Clone(fresh), assign(fresh[:999]))
			for _, c := range []struct {
				event     string
				assignees []assignee
			}{{"fresh", fresh}, {"join", joined}} {
				b.Run(fmt.Sprintf("%s/mixed=%v/%s", name, mixed, c.event), func(b *testing.B) {
					for b.Loop() {
						assign(c.assignees)
					}
				})
			}
		}
	}
}
