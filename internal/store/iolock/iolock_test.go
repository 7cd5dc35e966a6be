package iolock

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitersGetTheLockInTheOrderInWhichTheyCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock Mutex
		for range 2 { // the second time, the line forms again after it has been empty
			var order []int
			lock.Lock()
			for i := range 4 {
				go func() {
					lock.Lock()
					defer lock.Unlock()
					order = append(order, i)
				}()
				synctest.Wait()
			}
			lock.Unlock()
			synctest.Wait()
			if !slices.Equal(order, []int{0, 1, 2, 3}) {
				t.Errorf("they got it in the order %v", order)
			}
		}
	})
}

func TestTimePassesWhileReadersAndWritersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock RWMutex
		var users sync.WaitGroup
		halfDone := false
		for range 8 {
			users.Go(func() {
				for i := range time.Duration(500) {
					lock.Lock()
					halfDone = true
					time.Sleep(i % 2)
					halfDone = false
					lock.Unlock()

					lock.RLock()
					time.Sleep(i % 3)
					if halfDone {
						t.Error("a reader and a writer held the lock together")
					}
					lock.RUnlock()
				}
			})
		}
		users.Wait()
	})
}

func TestAWaiterThatGivesUpLeavesTheOthersInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lock Mutex
		var order []int
		giveUp := make(chan struct{})
		wait := func(i int, giveUp chan struct{}) {
			go func() {
				if lock.LockUnless(giveUp) {
					order = append(order, i)
					lock.Unlock()
				}
			}()
			synctest.Wait()
		}
		lock.Lock()
		for i, c := range []chan struct{}{giveUp, nil, giveUp, nil, giveUp} {
			wait(i, c)
		}
		close(giveUp)
		synctest.Wait()
		wait(5, nil)
		lock.Unlock()
		synctest.Wait()
		wait(6, giveUp) // a free lock is taken all the same
		if !slices.Equal(order, []int{1, 3, 5, 6}) {
			t.Errorf("they got it in the order %v", order)
		}
	})
}
