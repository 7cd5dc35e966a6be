package iolock

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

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
