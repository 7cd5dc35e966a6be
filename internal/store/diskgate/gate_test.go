package diskgate

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// crowd starts calls that hang once they are admitted, and returns how many were.
func crowd(t *testing.T, g *Gate, dir func(i int) string) int {
	var admitted atomic.Int64
	for i := range 1000 {
		go func() {
			defer g.Enter(dir(i)).Leave()
			admitted.Add(1)
			<-t.Context().Done()
		}()
	}
	synctest.Wait()
	return int(admitted.Load())
}

func TestADirectoryOrTopicThatHangsFillsOnlyItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perTopic = 16
		g := New(perTopic)
		for _, step := range []struct {
			dir  func(i int) string
			want int
		}{
			{func(int) string { return "a-0" }, int(g.maxUnchecked) + perDirectory},
			{func(i int) string { return fmt.Sprint("a-", i) }, perTopic - perDirectory},
			{func(i int) string { return fmt.Sprint("b-", i) }, perTopic},
			{func(i int) string { return fmt.Sprint("c", i, "-0") }, (topicsAtOnce - 2) * perTopic},
		} {
			if got := crowd(t, g, step.dir); got != step.want {
				t.Errorf("%s: %d calls were admitted, not %d", step.dir(1), got, step.want)
			}
		}
	})
}

func TestACallThatGivesUpLeavesNothingBehind(t *testing.T) {
	g, needless := New(1), make(chan struct{})
	close(needless)
	var passes []Pass
	for range g.maxUnchecked + 1 {
		passes = append(passes, g.Enter("a-0"))
	}
	if _, admitted := g.EnterUnless("a-1", needless); admitted {
		t.Error("a full topic admitted a call")
	}
	for _, pass := range passes {
		pass.Leave()
	}
	if len(g.lanes) != 0 || g.unchecked.Load() != 0 {
		t.Errorf("%d lanes and %d calls are left", len(g.lanes), g.unchecked.Load())
	}
}
