package queue_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kauri/kauri/queue"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

var everyWhenFull = map[string]queue.Full{"Block": queue.Block, "Refuse": queue.Refuse, "DropOldest": queue.DropOldest}

func capped(whenFull queue.Full) queue.Options {
	return queue.Options{Readers: readers("a"), MaxBytes: smallCap, WhenFull: whenFull}
}

// putSized puts one record, and sends the outcome.
func putSized(ctx context.Context, q *queue.Queue, bytes int) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := q.Put(ctx, record.Record{Value: make([]byte, bytes)})
		outcome <- err
	}()
	synctest.Wait()
	return outcome
}

func TestAFullQueueRefusesUntilASegmentIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, vfs.NewMemory(), capped(queue.Refuse))
		end := fill(t, q)
		r := reader(t, q, "a")
		wantNext(t, r, 1000, 0, end)
		must(t, r.Ack(10))
		wantError(t, putNext(t.Context(), q), queue.ErrFull, "acknowledged offset 60")
		must(t, r.Ack(61))
		put(t, q, 1)
		wantNext(t, reader(t, q, "a"), 1000, 61, end+1)
	})
}

func TestRecordsGetMostOfTheCap(t *testing.T) {
	for _, c := range []struct {
		maxBytes int64
		setAside bool
		least    float64
	}{{256 << 10, false, 0.35}, {1 << 20, false, 0.6}, {16 << 20, false, 0.9}, {16 << 20, true, 0.75}} {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, vfs.NewMemory(), queue.Options{MaxBytes: c.maxBytes, WhenFull: queue.Refuse, SetAsideDamage: c.setAside})
			var stored int64
			for size := max(c.maxBytes/2000, valueBytes); <-putSized(t.Context(), q, int(size)) == nil; {
				stored += size
			}
			if share := float64(stored) / float64(c.maxBytes); share < c.least {
				t.Errorf("%+v: values get %.2f of the cap", c, share)
			}
		})
	}
}

func TestBlockedPutsGetRoomInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, vfs.NewMemory(), capped(queue.Block))
		put(t, q, 400)
		ctx, giveUp := context.WithCancel(t.Context())
		large := putSized(t.Context(), q, 600<<10)
		impatient := putSized(ctx, q, 10)
		small := putSized(t.Context(), q, 20)
		time.Sleep(time.Hour)
		giveUp()
		wantError(t, <-impatient, context.Canceled)
		if end := q.Stats().EndOffset; end != 400 {
			t.Fatalf("a Put has passed the one that waits: the end is %d", end)
		}

		r := reader(t, q, "a")
		wantNext(t, r, 400, 0, 400)
		began := time.Now()
		must(t, r.Ack(400))
		must(t, errors.Join(<-large, <-small))
		if waited := time.Since(began); waited > 0 {
			t.Errorf("room came %v after the acknowledgement", waited)
		}

		waiting := []<-chan error{putSized(t.Context(), q, 600<<10), putSized(t.Context(), q, 10)}
		must(t, q.Close())
		for _, outcome := range waiting {
			wantError(t, <-outcome, queue.ErrClosed)
		}
	})
}

func TestAnOverrunReaderCountsExactlyWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, opts := vfs.NewMemory(), capped(queue.DropOldest)
		opts.Readers = readers("a", "asleep")
		q := open(t, disk, opts)
		r := reader(t, q, "a")
		put(t, q, 10)
		wantNext(t, r, 10, 0, 10)
		must(t, r.Ack(5))
		put(t, q, 1990)
		got := take(t, r, 2000)
		if first := got[0]; got[len(got)-1] != 1999 || len(got) < 550 || r.Missed() != first-10 || q.Stats().Dropped != first {
			t.Errorf("it got %d records from %d and missed %d, of %+v", len(got), first, r.Missed(), q.Stats())
		}

		q = open(t, disk.Crash(0), opts)
		for name, acknowledged := range map[string]int64{"a": 5, "asleep": 0} {
			r = reader(t, q, name)
			if wantNext(t, r, 2000, got[0], 2000); r.Missed() != got[0]-acknowledged {
				t.Errorf("after a power cut %s has missed %d before offset %d", name, r.Missed(), got[0])
			}
		}
	})
}

func TestAPutThatCanNeverFitIsRefusedAtOnceAndDropsNothing(t *testing.T) {
	for _, whenFull := range everyWhenFull {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, vfs.NewMemory(), capped(whenFull))
			put(t, q, 100)
			wantError(t, <-putSized(t.Context(), q, smallCap), queue.ErrTooLarge, "MaxBytes")
			r := reader(t, q, "a")
			wantNext(t, r, 100, 0, 100)
			must(t, r.Ack(100))

			// Whatever is not refused as too large does fit.
			for size := smallCap; ; size -= 4 << 10 {
				if err := <-putSized(t.Context(), q, size); !errors.Is(err, queue.ErrTooLarge) {
					if must(t, err); size < smallCap*3/4 {
						t.Errorf("the largest record has %d bytes", size)
					}
					return
				}
			}
		})
	}
}

func TestAPutThatTheLogRefusesDropsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, vfs.NewMemory(), capped(queue.DropOldest))
		put(t, q, 400)
		_, err := q.Put(t.Context(), record.Record{Value: make([]byte, 700<<10), Timestamp: time.Unix(-5, 0)})
		wantError(t, err, nil, "1970")
		wantNext(t, reader(t, q, "a"), 400, 0, 400)
	})
}

func TestOtherFilesCountAndAreNamedWhenTheyLeaveNoRoom(t *testing.T) {
	for _, whenFull := range everyWhenFull {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMemory()
			q := open(t, disk, capped(whenFull))
			put(t, q, 50)
			must(t, q.Close())
			file, err := disk.Create(dir + "/core")
			must(t, err)
			must(t, errors.Join(file.Truncate(700<<10), file.Close()))

			q = open(t, disk, capped(whenFull))
			wantError(t, <-putSized(t.Context(), q, 300<<10), queue.ErrFull, "what else is there")
			wantNext(t, reader(t, q, "a"), 100, 0, 50)
		})
	}
}

func TestAQueueOverALoweredCapIsDrainedAndThenKeepsToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMemory()
		q := open(t, disk, queue.Options{Readers: readers("a")})
		put(t, q, 2000)
		q = open(t, disk.Clone(), capped(queue.Refuse)) // as after a kill, which leaves indexes to write
		wantError(t, putNext(t.Context(), q), queue.ErrFull)
		r := reader(t, q, "a")
		wantNext(t, r, 2000, 0, 2000)
		must(t, r.Ack(2000))
		if end := fill(t, q); end < 2500 || q.Stats().DiskBytes > smallCap {
			t.Errorf("it is full with %+v", q.Stats())
		}
	})
}

func TestTheCapHoldsUnderWritersOfEverySize(t *testing.T) {
	for name, whenFull := range everyWhenFull {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, opts := vfs.NewMemory(), capped(whenFull)
				opts.MaxBytes = 256 << 10
				holdTo(t, disk, opts.MaxBytes)
				q := open(t, disk, opts)
				var writers sync.WaitGroup
				for seed := range uint64(32) {
					writers.Go(func() {
						random := rand.New(rand.NewPCG(seed, 0))
						for range 20 {
							time.Sleep(time.Duration(random.IntN(5)) * time.Millisecond)
							_, err := q.Put(t.Context(), record.Record{Value: make([]byte, random.IntN(2<<random.IntN(17)))})
							if err != nil && (whenFull != queue.Refuse || !errors.Is(err, queue.ErrFull) || vfs.IsFull(err)) {
								t.Error(err)
							}
						}
					})
				}
				ctx, stop := context.WithTimeout(t.Context(), time.Hour)
				defer stop()
				r, got := reader(t, q, "a"), []int64{}
				for records, err := r.Next(ctx, 3); err == nil; records, err = r.Next(ctx, 3) {
					for _, next := range records {
						got = append(got, next.Offset)
					}
					time.Sleep(time.Millisecond)
					must(t, r.Ack(got[len(got)-1]+1))
				}
				writers.Wait()
				end := q.Stats().EndOffset
				if !slices.IsSorted(got) || int64(len(got))+r.Missed() != end || (r.Missed() > 0) != (whenFull == queue.DropOldest) || (end < 640) != (whenFull == queue.Refuse) {
					t.Errorf("of %d records it got %d and missed %d", end, len(got), r.Missed())
				}
			})
		})
	}
}
