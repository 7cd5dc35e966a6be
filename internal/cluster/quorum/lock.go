package quorum

// A chanLock is a mutex that may be held across a wait for the disk or the network.
// A goroutine that waits for a sync.Mutex would stall the clock of testing/synctest.
type chanLock chan struct{}

func newChanLock() chanLock { return make(chanLock, 1) }

func (l chanLock) lock()   { l <- struct{}{} }
func (l chanLock) unlock() { <-l }
