package groupsync

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/internal/store/diskgate"
)

const callers = 1000

// A volume numbers its writes, and knows up to which a round has made them durable.
type volume struct {
	*Group
	written, durable atomic.Int64
	own, rounds      atomic.Int64
}

func newVolume(round func() error) *volume {
	v := new(volume)
	v.Group = New(diskgate.New(16), func() error {
		v.rounds.Add(1)
		covered := v.written.Load()
		err := round()
		if err == nil {
			v.durable.Store(covered)
		}
		return err
	})
	return v
}

// writeAndSync has so many callers each write and sync five times. Their own syncs end in ownErr.
func (v *volume) writeAndSync(t *testing.T, callers int, ownErr error) {
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			for range 5 {
				time.Sleep(time.Duration(i) * time.Microsecond)
				write := v.written.Add(1)
				var own bool
				err := v.Sync(fmt.Sprint("t-", i), func() error {
					own = true
					v.own.Add(1)
					time.Sleep(2 * time.Millisecond)
					return ownErr
				})
				if own && !errors.Is(err, ownErr) || !own && (err != nil || v.durable.Load() < write) {
					t.Errorf("write %d: got %v, with %d durable and own sync %v", write, err, v.durable.Load(), own)
				}
			}
		})
	}
	all.Wait()
}

func quickRound() error {
	time.Sleep(5 * time.Millisecond)
	return nil
}

func TestACrowdIsServedByRoundsThatBeginAfterItsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(quickRound)
		defer v.Close()
		v.writeAndSync(t, callers, nil)
		if syncs := v.own.Load() + v.rounds.Load(); syncs > callers {
			t.Errorf("%d own syncs and %d rounds served %d", v.own.Load(), v.rounds.Load(), v.written.Load())
		}
	})
}

func TestAFewCallersMakeTheirOwnSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(quickRound)
		v.writeAndSync(t, crowd-1, nil)
		if v.rounds.Load() != 0 {
			t.Errorf("%d rounds ran", v.rounds.Load())
		}
	})
}

func TestALoneCallerGetsARoundOnlyJustAfterACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(quickRound)
		defer v.Close()
		v.writeAndSync(t, callers, nil)
		for i, want := range []bool{true, false} {
			before := v.rounds.Load()
			v.writeAndSync(t, 1, nil)
			if got := v.rounds.Load() > before; got != want {
				t.Errorf("lone caller %d had a round: %v", i, got)
			}
		}
	})
}

func TestAfterAFailedRoundEveryCallerHearsItsOwnSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := error(syscall.EIO)
		v := newVolume(func() (err error) {
			err, failure = failure, nil // as the kernel reports it only once
			return err
		})
		defer v.Close()
		v.writeAndSync(t, callers, syscall.EIO)
		if v.rounds.Load() != 1 || v.own.Load() != v.written.Load() {
			t.Errorf("%d own syncs and %d rounds served %d", v.own.Load(), v.rounds.Load(), v.written.Load())
		}
	})
}

func TestARoundThatHangsKeepsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		released := make(chan struct{})
		v := newVolume(func() error {
			<-released
			return nil
		})
		v.writeAndSync(t, callers, nil)
		close(released)
		v.Close()
		if v.rounds.Load() != 1 {
			t.Errorf("%d rounds ran", v.rounds.Load())
		}
	})
}
