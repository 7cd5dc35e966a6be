//go:build linux

package speed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func (n *node) procPath(name string) string {
	return fmt.Sprintf("/proc/%d/%s", n.process.Process.Pid, name)
}

// status returns a number from the node's status file in /proc, which gives sizes in KiB.
func (n *node) status(name string) (value float64, _ error) {
	text, err := os.ReadFile(n.procPath("status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return 0, fmt.Errorf("the node has no %s, so it has probably ended; -logs shows why: %w", name, err)
	}
	return value, nil
}

// residentMiB is the mean of the nodes.
func (s *system) residentMiB(t *testing.T) (mean float64) {
	for _, n := range s.nodes {
		kib, err := n.status("VmRSS")
		must(t, err)
		mean += kib / 1024 / float64(len(s.nodes))
	}
	return mean
}

// cpuSeconds is the user and system time of all nodes.
func (s *system) cpuSeconds(t *testing.T) (sum float64) {
	for _, n := range s.nodes {
		// This is the clock that clock_getcpuclockid(3) names. /proc counts only in hundredths.
		clock := int32(^n.process.Process.Pid<<3 | 2)
		var spent unix.Timespec
		must(t, unix.ClockGettime(clock, &spent))
		sum += float64(spent.Nano()) / 1e9
	}
	return sum
}

func ownCPUSeconds(t *testing.T) float64 {
	var usage syscall.Rusage
	must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// diskBytesWritten flushes the page cache, and returns all that the nodes' block device has been
// given, by any process. It is not known for a file system without a device of its own.
//
// A process's write_bytes in /proc would not do. It counts the page cache's folios when they get
// dirty, whole, although only their dirty blocks are written, and it misses the file system's journal.
func (s *system) diskBytesWritten(t *testing.T) (written float64, known bool) {
	const sectorsWrittenField, sectorBytes = 6, 512
	syscall.Sync()
	var dir unix.Stat_t
	must(t, unix.Stat(s.nodes[0].dir, &dir))
	counters, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(dir.Dev), unix.Minor(dir.Dev)))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false
	}
	must(t, err)
	sectors, err := strconv.ParseFloat(strings.Fields(string(counters))[sectorsWrittenField], 64)
	must(t, err)
	return sectors * sectorBytes, true
}

// peaksDuring gives the most that the node holds while use runs. The kernel keeps the peak of its
// memory, and the others are sampled.
func (n *node) peaksDuring(t *testing.T, use func()) figures {
	const interval = 50 * time.Millisecond
	peaks := figures{}
	sample := func() error {
		mappings, mappingsErr := os.ReadFile(n.procPath("maps"))
		descriptors, descriptorsErr := os.ReadDir(n.procPath("fd"))
		threads, threadsErr := n.status("Threads")
		kib, memoryErr := n.status("VmHWM")
		for unit, now := range (figures{
			"mappings": float64(bytes.Count(mappings, []byte("\n"))), "descriptors": float64(len(descriptors)), "threads": threads, "resident MiB": kib / 1024,
		}) {
			peaks[unit] = max(peaks[unit], now)
		}
		return errors.Join(mappingsErr, descriptorsErr, threadsErr, memoryErr)
	}
	done := make(chan struct{})
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer close(done)
	sampling.Go(func() {
		for last := false; !last; {
			select {
			case <-done:
				last = true
			case <-time.After(interval):
			}
			if err := sample(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	use()
	return peaks
}

var notInFileName = regexp.MustCompile(`\W+`)

// profile starts a CPU profile of each node if -profiles asks for them, and returns a function that
// waits for them. A profile takes whole seconds. Its file is named after the work.
func (s *system) profile(t *testing.T, length time.Duration) (wait func()) {
	var fetching sync.WaitGroup
	if *profiles == "" || s.name != thisBuild {
		return fetching.Wait
	}
	must(t, os.MkdirAll(*profiles, 0o750))
	work := notInFileName.ReplaceAllString(strings.SplitN(t.Name(), "/", 3)[2], "_")
	for i, n := range s.nodes {
		fetching.Go(func() {
			file, err := os.CreateTemp(*profiles, fmt.Sprintf("%s-%s-node%d-*.prof", work, time.Now().Format("150405"), i+1))
			if err == nil {
				err = errors.Join(n.fetchProfile(file, length), file.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	return fetching.Wait
}

func (n *node) fetchProfile(to io.Writer, length time.Duration) error {
	url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", n.metrics, max(1, int(length.Seconds())))
	response, err := http.Get(url)
	// A node that is starting may listen for clients first.
	for began := time.Now(); errors.Is(err, syscall.ECONNREFUSED) && time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		response, err = http.Get(url)
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(to, response.Body)
	return err
}
