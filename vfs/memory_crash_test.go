package vfs

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
)

const seeds = 2000

// durable creates a file in the root that no crash can harm.
func durable(t *testing.T, m *Memory, path, text string) File {
	t.Helper()
	f := create(t, m, path, text)
	must(t, f.Sync(), m.SyncDir("/"))
	return f
}

// describe lists a whole file system, as in "d/ d/f=text".
func describe(t rapid.TB, m *Memory) string {
	t.Helper()
	var lines []string
	var walk func(dir string)
	walk = func(dir string) {
		names, err := m.List(dir)
		must(t, err)
		for _, name := range names {
			name = path.Join(dir, name)
			info, err := m.Stat(name)
			must(t, err)
			if info.IsDir {
				lines = append(lines, name+"/")
				walk(name)
			} else {
				lines = append(lines, name+"="+readFile(t, m, name))
			}
		}
	}
	walk(".")
	return strings.Join(lines, " ")
}

// outcomes counts what observe makes of many crashes.
func outcomes(m *Memory, observe func(*Memory) string) map[string]int {
	counts := map[string]int{}
	for seed := range uint64(seeds) {
		counts[observe(m.Crash(seed))]++
	}
	return counts
}

func wantOutcomes(t *testing.T, counts map[string]int, want ...string) {
	t.Helper()
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(counts)); !slices.Equal(got, want) {
		t.Errorf("outcomes = %q, want %q", got, want)
	}
}

func TestCrashOutcomesOfNames(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*testing.T, *Memory) // starts from a=1 b=2
		want   []string
	}{
		{"synced contents", func(t *testing.T, m *Memory) {
			must(t, create(t, m, "c", "3").Sync())
		}, []string{"a=1 b=2", "a=1 b=2 c=3"}},
		{"removals", func(t *testing.T, m *Memory) {
			must(t, m.Remove("a"), m.Remove("b"))
		}, []string{"a=1 b=2", "a=1", "b=2", ""}},
		{"replacement", func(t *testing.T, m *Memory) {
			must(t, m.Rename("a", "b"))
		}, []string{"a=1 b=2", "b=1"}},
		{"replacement by a new file", func(t *testing.T, m *Memory) {
			must(t, create(t, m, "c", "3").Sync(), m.Rename("c", "b"))
		}, []string{"a=1 b=2", "a=1 b=2 c=3", "a=1 b=3"}},
		{"two renames of one file", func(t *testing.T, m *Memory) {
			must(t, m.Rename("a", "c"), m.Rename("c", "d"))
		}, []string{"a=1 b=2", "b=2 c=1", "b=2 d=1"}},
		{"old name reused", func(t *testing.T, m *Memory) {
			must(t, m.Rename("a", "c"), m.Rename("b", "a"))
		}, []string{"a=1 b=2", "b=2 c=1", "a=2 c=1"}},
		{"removal overtakes rename", func(t *testing.T, m *Memory) {
			must(t, m.Rename("a", "c"), m.Remove("b"))
		}, []string{"a=1 b=2", "a=1", "b=2 c=1", "c=1"}},
		{"removed and made again", func(t *testing.T, m *Memory) {
			must(t, m.Remove("a"), create(t, m, "a", "3").Sync())
		}, []string{"a=1 b=2", "b=2", "a=3 b=2"}},
		{"lost directory", func(t *testing.T, m *Memory) {
			must(t, m.Mkdir("d"), create(t, m, "d/f", "3").Sync(), m.SyncDir("d"))
		}, []string{"a=1 b=2", "a=1 b=2 d/ d/f=3"}},
		{"failed SyncDir", func(t *testing.T, m *Memory) {
			must(t, m.Remove("a"))
			wantError(t, failing(m, OpSyncDir, syscall.EIO, func() error { return m.SyncDir("/") }), syscall.EIO)
		}, []string{"a=1 b=2", "b=2"}},
		{"SyncDir saves names but not contents", func(t *testing.T, m *Memory) {
			must(t, errorOf(m.Create("a")), m.Remove("b"), m.SyncDir("/"))
		}, []string{"a=1", "a="}},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := NewMemory()
			durable(t, m, "a", "1")
			durable(t, m, "b", "2")
			c.change(t, m)
			for _, m := range []*Memory{m, m.Clone()} {
				wantOutcomes(t, outcomes(m, func(m *Memory) string { return describe(t, m) }), c.want...)
			}
		})
	}
}

func TestCrashOutcomesOfAnOverwrite(t *testing.T) {
	const start, length = 100, 4 * sectorBytes
	m, old := NewMemory(), strings.Repeat("o", 3000)
	must(t, write(durable(t, m, "f", old), strings.Repeat("n", length), start))
	wantOutcomes(t, outcomes(m, func(m *Memory) string {
		text := readFile(t, m, "f")
		wantText(t, text[:start]+text[start+length:], old[length:])
		written := text[start : start+length]
		switch rest := strings.TrimLeft(written, "n"); {
		case rest == "":
			return "kept"
		case written == old[:length]:
			return "lost"
		case strings.Trim(written, "no") != "":
			return "garbled"
		case strings.Trim(rest, "o") == "":
			return "prefix"
		}
		return "sectors"
	}), "kept", "lost", "garbled", "prefix", "sectors")
}

func TestCrashOutcomesOfAnAppend(t *testing.T) {
	m := NewMemory()
	must(t, write(durable(t, m, "f", "old"), "new", 3))
	counts := outcomes(m, func(m *Memory) string { return readFile(t, m, "f") })
	for _, want := range []string{"old", "oldn", "oldne", "oldnew", "old\x00\x00\x00", "oldne\x00"} {
		if counts[want] == 0 {
			t.Errorf("no crash left %q", want)
		}
	}
	if len(counts) < 100 {
		t.Errorf("%d outcomes are too few to include garbage", len(counts))
	}
}

func TestCrashesReorderWritesAndFavourTheExtremes(t *testing.T) {
	m := NewMemory()
	f := durable(t, m, "f", strings.Repeat("o", 40))
	for i := range int64(40) {
		must(t, write(f, "n", i))
	}
	counts := outcomes(m, func(m *Memory) string {
		text := readFile(t, m, "f")
		switch kept := strings.Count(text, "n"); {
		case !strings.Contains(text, "on"):
			return "in order"
		case kept <= 4:
			return "nearly all lost"
		case kept >= 36:
			return "nearly all kept"
		}
		return "mixed"
	})
	for _, want := range []string{"nearly all lost", "nearly all kept", "mixed"} {
		if counts[want] < seeds/10 {
			t.Errorf("%s is rare: %v", want, counts)
		}
	}
}

func TestRewritingDurableBytesIsHarmless(t *testing.T) {
	m := NewMemory()
	must(t, write(durable(t, m, "f", "same"), "same", 0))
	wantOutcomes(t, outcomes(m, func(m *Memory) string { return readFile(t, m, "f") }), "same")
}

func TestFailedSyncAbandonsWrites(t *testing.T) {
	m := NewMemory()
	f := durable(t, m, "f", "old")
	must(t, write(f, "abcdef", 3))
	wantError(t, failing(m, OpSync, syscall.EIO, f.Sync), syscall.EIO)
	wantText(t, readFile(t, m.Crash(0), "f"), "old")

	must(t, f.Sync())
	wantText(t, contents(t, f), "oldabcdef")
	wantText(t, readFile(t, m.Crash(1), "f"), "oldabcdef")
	wantText(t, readFile(t, m.Clone().Crash(0), "f"), "old\x00\x00\x00\x00\x00\x00")

	must(t, write(f, "CD", 5), f.Sync())
	wantText(t, readFile(t, m.Crash(0), "f"), "old\x00\x00CD\x00\x00")
	wantOutcomes(t, outcomes(m, func(m *Memory) string { return readFile(t, m, "f")[5:7] }), "CD")
}

// fileModel tracks byte by byte what a file reads as, and what it has promised.
type fileModel struct {
	cache    []byte
	state    []byteState
	min, max int // sizes since the last Sync
}

type byteState int

const (
	safe    byteState = iota
	hole              // part of unsynced growth
	dirty             // written since the last Sync
	dropped           // written before a failed Sync
)

func (f *fileModel) resize(size int) {
	for len(f.cache) < size {
		f.cache, f.state = append(f.cache, 0), append(f.state, hole)
	}
	f.cache, f.state = f.cache[:size], f.state[:size]
	f.min, f.max = min(f.min, size), max(f.max, size)
}

func (f *fileModel) turn(from, to byteState) {
	for i, s := range f.state {
		if s == from {
			f.state[i] = to
		}
	}
}

func TestCrashKeepsEveryPromise(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		m := NewMemory()
		f := durable(t, m, "f", "")
		var model fileModel
		position := rapid.OneOf(rapid.IntRange(0, 3*pageBytes), rapid.SampledFrom([]int{pageBytes - 1, pageBytes, 2 * pageBytes}))
		rt.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				start := position.Draw(t, "start")
				text := strings.Repeat(rapid.StringMatching("[a-z]{1,3}").Draw(t, "text"), rapid.IntRange(1, 2000).Draw(t, "times"))
				must(t, write(f, text, int64(start)))
				model.resize(max(len(model.cache), start+len(text)))
				for i := range copy(model.cache[start:], text) {
					model.state[start+i] = dirty
				}
			},
			"truncate": func(t *rapid.T) {
				size := position.Draw(t, "size")
				must(t, f.Truncate(int64(size)))
				model.resize(size)
			},
			"sync": func(t *rapid.T) {
				must(t, f.Sync())
				model.turn(dirty, safe)
				model.turn(hole, safe)
				model.min, model.max = len(model.cache), len(model.cache)
			},
			"failed sync": func(t *rapid.T) {
				wantError(t, failing(m, OpSync, syscall.EIO, f.Sync), syscall.EIO)
				model.turn(dirty, dropped)
			},
			"kill": func(t *rapid.T) {
				m = m.Clone()
				var err error
				f, err = m.Edit("f")
				must(t, err)
			},
			"": func(t *rapid.T) {
				seed := rapid.Uint64().Draw(t, "seed")
				crashed := m.Crash(seed)
				got := readFile(t, crashed, "f")
				if len(got) < model.min || len(got) > model.max {
					t.Fatalf("size %d is outside %d to %d", len(got), model.min, model.max)
				}
				for i, s := range model.state {
					if s == safe && got[i] != model.cache[i] {
						t.Fatalf("synced byte %d is %q, want %q", i, got[i], model.cache[i])
					}
				}
				wantText(t, readFile(t, crashed.Crash(0), "f"), got)
				wantText(t, readFile(t, m.Crash(1), "f"), string(model.cache))
				wantText(t, contents(t, f), string(model.cache))
			},
		})
	})
}

func TestCrashReplaysExactly(t *testing.T) {
	name := rapid.SampledFrom([]string{"a", "b", "c", "d", "d/a", "d/b"})
	rapid.Check(t, func(rt *rapid.T) {
		m, step := NewMemory(), 0
		// Calls on missing or clashing names fail, and must then change nothing.
		rt.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				if f, err := m.Create(name.Draw(t, "name")); err == nil {
					step++
					must(t, write(f, strconv.Itoa(step), 0), f.Close())
				}
			},
			"mkdir":   func(*rapid.T) { _ = m.Mkdir("d") },
			"remove":  func(t *rapid.T) { _ = m.Remove(name.Draw(t, "name")) },
			"rename":  func(t *rapid.T) { _ = m.Rename(name.Draw(t, "from"), name.Draw(t, "to")) },
			"syncdir": func(t *rapid.T) { _ = m.SyncDir(path.Dir(name.Draw(t, "name"))) },
			"": func(t *rapid.T) {
				seed := rapid.Uint64().Draw(t, "seed")
				wantText(t, describe(t, m.Clone().Crash(seed)), describe(t, m.Crash(seed)))
				kept := m.Crash(1)
				wantText(t, describe(t, kept), describe(t, m))
				if kept.Used() != m.Used() {
					t.Fatalf("Used = %d, but the files hold %d", m.Used(), kept.Used())
				}
			},
		})
	})
}

func BenchmarkCrash(b *testing.B) {
	m := NewMemory()
	for i := range 20 {
		f, err := m.Create(strconv.Itoa(i))
		must(b, err)
		must(b, write(f, strings.Repeat("x", 1<<20), 0), f.Sync(), m.SyncDir("/"))
		if i < 2 {
			must(b, write(f, strings.Repeat("y", 1000), 1<<20))
		}
	}
	for seed := uint64(0); b.Loop(); seed++ {
		m.Crash(seed)
	}
}
