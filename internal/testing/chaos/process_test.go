//go:build unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/testing/workload"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

var faultCount = flag.Int("faults", len(faults), "how many faults the processes meet; each kind comes once in a round")

const metadataDir = "__kauri_metadata-0"

// processes is kauri serve, three times.
type processes struct {
	*cluster
	root    string
	running [nodes]*exec.Cmd
	// programs has the path of the kauri that each node is next started with.
	programs [nodes]string
}

func newProcesses(t *testing.T) *processes {
	p := &processes{root: t.TempDir(), cluster: newCluster(t)}
	p.must(run(t.Context(), "go", "build", "-o", p.root, "../../../cmd/..."))
	t.Cleanup(func() { p.everywhere(func(id int32) error { p.kill(id); return nil }) })
	for i := range p.programs {
		p.programs[i] = filepath.Join(p.root, "kauri")
	}
	return p
}

func run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %v: %w\n%s", program, args, err, output)
	}
	return nil
}

func (p *processes) startAll() {
	for id := range int32(nodes) {
		p.start(id + 1)
	}
	p.createTopics()
}

func (p *processes) dir(id int32) string { return filepath.Join(p.root, fmt.Sprint(id)) }

func (p *processes) serveCommand(ctx context.Context, id int32) *exec.Cmd {
	args := []string{"serve", "--data-dir", p.dir(id)}
	for name, value := range p.settings[id-1] {
		args = append(args, "--set", name+"="+value)
	}
	return exec.CommandContext(ctx, p.programs[id-1], args...)
}

func (p *processes) start(id int32) {
	cmd := p.serveCommand(context.Background(), id)
	cmd.Stderr = p.log
	p.must(cmd.Start())
	p.running[id-1] = cmd
}

func (p *processes) signal(id int32, signal syscall.Signal) {
	p.must(p.running[id-1].Process.Signal(signal))
}

func (p *processes) kill(id int32) {
	if cmd := p.running[id-1]; cmd != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // the state tells
		p.running[id-1] = nil
		if cmd.ProcessState.Exited() {
			p.t.Errorf("node %d had ended by itself", id)
		}
	}
}

// killWithJournal gives a node some time to begin using its journal. On a disk whose syncs
// take no time, it never does.
func (p *processes) killWithJournal(id int32) {
	for deadline := time.Now().Add(3 * time.Second); !dependsOnJournal(vfs.OS(), p.dir(id)) && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	p.kill(id)
	p.noteJournal(vfs.OS(), p.dir(id))
}

func (p *processes) terminate(id int32) error {
	cmd := p.running[id-1]
	p.running[id-1] = nil
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) }).Stop()
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return cmd.Wait()
}

// linger lets a fault last for anything from a moment to well past its discovery.
func (p *processes) linger() { time.Sleep(time.Duration(p.random.Int64N(int64(5 * session / 2)))) }

// flip damages the first batch of the oldest segment in a directory that pattern matches.
func (p *processes) flip(id int32, pattern string) (repaired func() bool) {
	logs, err := filepath.Glob(filepath.Join(p.dir(id), pattern, "*.log"))
	p.must(err)
	path := logs[p.random.IntN(len(logs))]
	data, err := os.ReadFile(path)
	p.must(err)
	size, err := record.SizeOf(data)
	if err != nil { // it has just been started
		return p.flip(id, pattern)
	}
	position := p.random.IntN(size)
	if pattern == metadataDir {
		position = size - 1 - position%8 // there a leader epoch means nothing
	}
	flipped := data[position] ^ 1<<p.random.IntN(8)
	p.say("flipping byte", position, "of", path)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	p.must(err)
	defer file.Close()
	_, err = file.WriteAt([]byte{flipped}, int64(position))
	p.must(err)
	damaged, err := file.Stat()
	p.must(err)
	held, err := os.Open(path) // so that no new file gets its number
	p.must(err)
	p.t.Cleanup(func() { _ = held.Close() })
	return func() bool {
		now, err := os.Stat(path)
		return err != nil || !os.SameFile(now, damaged)
	}
}

func (p *processes) awaitRepair(repaired func() bool) {
	p.await("the damaged file to go", func(context.Context, *kadm.Client) error {
		if !repaired() {
			return os.ErrExist
		}
		return nil
	})
}

// Each fault takes a node, and returns with the cause removed.
var faults = map[string]func(p *processes, w *workload.Workload, id int32){
	"SIGKILL": func(p *processes, _ *workload.Workload, id int32) { p.kill(id); p.linger(); p.start(id) },
	"SIGKILL until a failover": func(p *processes, w *workload.Workload, id int32) {
		p.kill(id)
		p.must(w.AwaitProgress("first", "transactor"))
		p.start(id)
	},
	"SIGKILL of two in turn": func(p *processes, _ *workload.Workload, id int32) {
		p.kill(id)
		p.linger()
		p.kill(id%nodes + 1)
		p.start(id)
		p.linger()
		p.start(id%nodes + 1)
	},
	"SIGTERM": func(p *processes, _ *workload.Workload, id int32) { p.must(p.terminate(id)); p.start(id) },
	"pause": func(p *processes, _ *workload.Workload, id int32) {
		p.signal(id, syscall.SIGSTOP)
		p.linger()
		p.signal(id, syscall.SIGCONT)
	},
	"one-way partition": func(p *processes, _ *workload.Workload, id int32) {
		p.network.Cut(id, (id+p.random.Int32N(2))%nodes+1)
		p.linger()
		p.linger()
	},
	"full partition": func(p *processes, _ *workload.Workload, id int32) { p.isolate(id); p.linger(); p.linger() },
	"wiped disk": func(p *processes, _ *workload.Workload, id int32) {
		p.kill(id)
		p.must(os.RemoveAll(p.dir(id)))
		p.linger()
		p.start(id)
	},
	"flipped bit": func(p *processes, _ *workload.Workload, id int32) { p.awaitRepair(p.flip(id, "[a-z]*-?")) },
	"SIGKILL while the journal is in use": func(p *processes, _ *workload.Workload, id int32) {
		p.killWithJournal(id)
		p.start(id)
	},
	"lost file of the journal": func(p *processes, _ *workload.Workload, id int32) {
		p.killWithJournal(id)
		files, err := filepath.Glob(filepath.Join(p.dir(id), journal.TableName+"*"))
		p.must(err)
		if len(files) > 0 {
			p.must(os.Remove(files[p.random.IntN(len(files))]))
		}
		p.start(id)
	},
	"flipped bit in the metadata": func(p *processes, _ *workload.Workload, id int32) {
		p.kill(id)
		repaired := p.flip(id, metadataDir)
		p.start(id)
		p.awaitRepair(repaired)
	},
}

func TestProcessesKeepEveryPromiseThroughFaults(t *testing.T) {
	slow.Sweep(t)
	p := newProcesses(t)
	p.set("journal.bytes", smallJournal)
	p.startAll()
	w, kinds, met := p.startWork(), slices.Sorted(maps.Keys(faults)), map[string]int{}
	p.must(w.AwaitProgress())
	for i := 0; i < *faultCount && !t.Failed(); i++ {
		if i%len(kinds) == 0 {
			p.random.Shuffle(len(kinds), func(a, b int) { kinds[a], kinds[b] = kinds[b], kinds[a] })
		}
		kind, id := kinds[i%len(kinds)], p.random.Int32N(nodes)+1
		p.say("fault", i, kind, "at node", id)
		faults[kind](p, w, id)
		p.network.Mend()
		p.say("mended")
		p.must(w.AwaitProgress())
		p.awaitWhole()
		p.must(w.SightCommits())
		met[kind]++
	}
	t.Log("faults:", met)
	t.Log("kills while partitions depended on the journal, at least:", p.journaledCrashes)
	p.wantSound(w)
	p.wantEqualReplicas()
}

func (p *processes) wantEqualReplicas() {
	dirs, err := filepath.Glob(filepath.Join(p.dir(1), "*-?"))
	p.must(err)
	for _, dir := range dirs {
		for id := int32(2); id <= nodes && filepath.Base(dir) != metadataDir; id++ {
			p.await("equal replicas", func(ctx context.Context, _ *kadm.Client) error {
				return run(ctx, filepath.Join(p.root, "logdump"), "diff", dir, filepath.Join(p.dir(id), filepath.Base(dir)))
			})
		}
	}
}
