package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	nodeName     = "kauri.node"
	nodeMagic    = "kaurinod"
	maxNodeBytes = 1 << 20

	// The first release ignores fields that it does not know, and would serve a secured
	// directory to everyone. So such a directory's file has a version that it refuses.
	openNodeVersion    = 1
	securedNodeVersion = 2
)

// ImportName is the file that marks a data directory until an import has finished it.
const ImportName = "kauri.import"

// Node is what a data directory knows of itself.
type Node struct {
	ID        int32       `json:"id"`
	Directory metadata.ID `json:"directory"`
	// Cluster is zero until the node has first registered.
	Cluster metadata.ID `json:"cluster"`
	// Epoch is that of its latest registration.
	Epoch uint64 `json:"epoch"`
	// Settled is a metadata index up to which every partition got its directory.
	Settled uint64 `json:"settled"`
	// Unsynced says that records may have been acknowledged that are not on disk.
	Unsynced bool `json:"unsynced,omitempty"`
	// WentBack says that a start may have lacked records, and not every replica has caught up since.
	WentBack bool `json:"wentBack,omitempty"`
	// Rejoins says that the metadata was damaged, and is being copied under a new Directory.
	Rejoins bool `json:"rejoins,omitempty"`
	// Peer is where other nodes reach this one, once it has been told.
	Peer string `json:"peer,omitempty"`
	// Used lists the lazy partitions that have got theirs.
	Used []string `json:"used,omitempty"`
	// Enforced is the most that any start has demanded of clients, or that an import has found.
	Enforced settings.Enforcement `json:"enforced,omitzero"`
}

func (n *Node) formatVersion() int64 {
	if n.Enforced != (settings.Enforcement{}) {
		return securedNodeVersion
	}
	return openNodeVersion
}

// A Dir is a broker's directory, locked.
type Dir struct {
	dir  manifest.Dir
	pool *fdpool.FS
	onOS bool // its files have modes
	lock io.Closer
	// guard stands for the locks of the partitions.
	guard io.Closer

	mu   sync.Mutex
	node Node
}

// Open locks a directory for a node, and creates it if need be.
func Open(fsys vfs.FS, path string, nodeID int32) (*Dir, error) {
	pool := fdpool.New(fsys, fdpool.ProcessLimit()/2) // the rest is for connections
	d := &Dir{dir: manifest.Dir{FS: quorum.WithReserve(pool, path), Path: path}, pool: pool, onOS: fsys == vfs.OS()}
	if err := d.dir.Make(); err != nil {
		return nil, err
	}
	var err error
	if d.lock, err = fsys.Lock(path); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use: %w", path, vfs.ErrLocked)
	} else if err != nil {
		return nil, err
	}
	if err = d.identify(nodeID); err == nil {
		d.guard, err = pool.Guard(path)
	}
	if err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

func (d *Dir) identify(nodeID int32) error {
	names, err := d.dir.FS.List(d.dir.Path)
	switch {
	case err != nil:
		return err
	case slices.Contains(names, ImportName):
		return fmt.Errorf("%s holds an import that has not finished. Run the same 'kauri import' again", d.dir.Path)
	case slices.Contains(names, "meta.properties"):
		return fmt.Errorf("%s is Kafka's own log directory, as its meta.properties shows. "+
			"kauri keeps its metadata otherwise, so give it another directory, which 'kauri import' can fill from this one", d.dir.Path)
	case slices.ContainsFunc(names, IsSegment):
		return fmt.Errorf("%s is one partition's directory. A data directory is the one above", d.dir.Path)
	case !slices.Contains(names, nodeName) && slices.Contains(names, quorum.DirName):
		return fmt.Errorf("%s is gone, and it says which node this is", d.dir.File(nodeName))
	case !slices.Contains(names, nodeName):
		return d.Update(func(n *Node) { *n = Node{ID: nodeID, Directory: metadata.NewID()} })
	}
	block, err := d.dir.Read(nodeName, maxNodeBytes)
	if err != nil {
		return err
	}
	body, err := d.dir.UnsealUpTo(securedNodeVersion, nodeName, nodeMagic, block)
	if corrupt, ok := errors.AsType[*segment.CorruptError](err); ok {
		return fmt.Errorf("%s is damaged (%w). In a cluster, empty the directory and start again; alone, restore the file from a backup", corrupt.File, corrupt.Err)
	}
	if err == nil {
		err = json.Unmarshal(body, &d.node)
	}
	if err == nil && d.node.ID != nodeID {
		err = fmt.Errorf("%s belongs to node %d, and node.id is %d", d.dir.Path, d.node.ID, nodeID)
	}
	if err != nil {
		return err
	}
	return d.dir.Sync() // the start that wrote it may have died before this
}

func IsSegment(name string) bool {
	_, ext, _ := segment.ParseName(name)
	return ext == segment.LogExt
}

// Node returns what is stored.
func (d *Dir) Node() Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.node
}

// Update durably changes what is stored.
func (d *Dir) Update(change func(*Node)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	node := d.node
	change(&node)
	body, err := json.Marshal(node)
	if err == nil {
		err = d.dir.Replace(nodeName, manifest.SealAs(node.formatVersion(), nodeMagic, body))
	}
	if err == nil {
		err = d.dir.Sync()
	}
	if err == nil {
		d.node = node
	}
	return err
}

// WriteNode durably says whose a directory is, for a caller that has locked it.
func WriteNode(dir manifest.Dir, node Node) error {
	return (&Dir{dir: dir}).Update(func(n *Node) { *n = node })
}

func (d *Dir) NoteUnsynced() error {
	if d.Node().Unsynced {
		return nil
	}
	return d.Update(func(n *Node) { n.Unsynced = true })
}

// NoteSynced says that every record is on disk. If it cannot be stored, the next start doubts.
func (d *Dir) NoteSynced() {
	if d.Node().Unsynced {
		_ = d.Update(func(n *Node) { n.Unsynced = false })
	}
}

func (d *Dir) Partition(name string) manifest.Dir {
	return manifest.Dir{FS: d.dir.FS, Path: filepath.Join(d.dir.Path, name)}
}

// Has reports whether a lazy partition has, or should have, a directory.
func (d *Dir) Has(name string) bool {
	_, err := d.dir.FS.Stat(d.dir.File(name))
	return !errors.Is(err, fs.ErrNotExist) || slices.Contains(d.Node().Used, name)
}

// Close unlocks the directory.
func (d *Dir) Close() error { return errors.Join(d.guard.Close(), d.lock.Close()) }

// FS returns the file system through which the directory must be used.
func (d *Dir) FS() vfs.FS { return d.dir.FS }

// Pool returns the part of that file system which holds the descriptors.
func (d *Dir) Pool() *fdpool.FS { return d.pool }

// HasGoneBack reports whether the directory may lack records that it once had, given the
// broker as it has just registered.
func (n Node) HasGoneBack(registered metadata.Broker) bool {
	return n.WentBack || n.Unsynced || n.Epoch < registered.ServedAs
}

// StoredNodeID returns the number of the node that a data directory belongs to. It finds
// none in a new directory, nor in a damaged one, which [Open] then reports.
func StoredNodeID(dir manifest.Dir) (id int32, found bool) {
	block, err := dir.Read(nodeName, maxNodeBytes)
	if err != nil {
		return 0, false
	}
	var node Node
	body, err := dir.UnsealUpTo(securedNodeVersion, nodeName, nodeMagic, block)
	if err != nil || json.Unmarshal(body, &node) != nil {
		return 0, false
	}
	return node.ID, true
}

// Root returns the directory itself.
func (d *Dir) Root() manifest.Dir { return d.dir }
