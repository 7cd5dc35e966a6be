package journal

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// These are the bytes of version 1, field by field. Stored journals have them, so they never change.
var (
	goldenTable = fromHex(`6b617572696a6e6c 0000000000000001
		0000000000000011 0000000000000012 0000000000001000 0000000000002000 0000000000000001
		0000000000000021 0000000000000022 0000000000000003 0000000000000004 0000000000000005 0000000000001000 00 00 01 0001 61
		0000000000000031 0000000000000032 0000000000000006 0000000000000007 000000000000000c 0000000000000008 01 00 00 0002 6263
		0000000000000041 0000000000000042 0000000000000000 0000000000000000 0000000000000000 0000000000000000 01 01 00 0001 64
		5e0df5b5a1b01eae`)
	goldenFrame = fromHex(`0000000000000075 4473728f50fb1c7a
		0000000000000022 0000000000000003 0000000000000004 00000005 00000003 363b02a42408a1f6 e537a50929812e3a 6f6e65
		0000000000000022 0000000000000003 0000000000000004 0000000a 00000002 ea8842e9ea2638fa c66ab330fcf56bf8 6869`)
	goldenMark  = fromHex(`6b617572696a6d6b 0000000000000001 0000000000000012 0000000000002000 f46e8deb55a3052d`)
	goldenSaved = fromHex(`6b617572696a7376 0000000000000001 00000001 00000002 6162 00000009 00000003 636465 c6cd442482084fcc`)
)

// These are what those bytes say.
var (
	sampleTable = table{head{Set: 0x11, Salt: 0x12, Start: blockBytes, FileBytes: 2 * blockBytes, Files: 1}, []row{
		{"a", standing{LogID: 0x21, Token: 0x22, Reached: Place{3, 4, 5}, Since: blockBytes, Doomed: true}},
		{"bc", standing{LogID: 0x31, Token: 0x32, Reached: Place{6, 7, 12}, Since: 8, Saved: true}},
		{"d", standing{LogID: 0x41, Token: 0x42, Saved: true, Lost: true}},
	}}
	ringPatches  = []patch{{5, []byte("one")}, {10, []byte("hi")}}
	savedPatches = []patch{{1, []byte("ab")}, {9, []byte("cde")}}
)

func fromHex(fields string) []byte {
	data, err := hex.DecodeString(strings.Join(strings.Fields(fields), ""))
	if err != nil {
		panic(err)
	}
	return data
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// goldenDir has a frame at the ring's start, in a file of the size that the table gives.
func goldenDir(t testing.TB, frame []byte) manifest.Dir {
	dir := manifest.Dir{FS: vfs.NewMemory(), Path: "/"}
	ring := make([]byte, sampleTable.FileBytes)
	copy(ring[sampleTable.Start:], frame)
	for name, data := range map[string][]byte{
		"kauri.journal": slices.Repeat(goldenTable, 2), "kauri.journal.0": ring, "kauri.journal.mark": goldenMark,
		"kauri.journal.0000000000000032.saved": goldenSaved,
	} {
		noError(t, dir.Replace(name, data))
	}
	return dir
}

func TestVersion1IsWrittenByteForByte(t *testing.T) {
	dir, s := manifest.Dir{FS: vfs.NewMemory(), Path: "/"}, salt(sampleTable.Salt)
	frame := make([]byte, frameHeaderBytes)
	for _, p := range ringPatches {
		frame = s.appendEntry(frame, sampleTable.Start, &entry{0x22, Place{3, 4, p.position}, p.bytes, xxhash.Sum64(p.bytes)})
	}
	s.sealFrame(sampleTable.Start, frame)
	mark, err := dir.FS.Create(dir.File(markName))
	noError(t, err)
	noError(t, errors.Join(writeMark(mark, s, 2*blockBytes), mark.Close(),
		writeTable(dir, &sampleTable), writeSaved(dir, 0x32, savedPatches), dir.Replace("frame", frame)))
	for name, want := range map[string][]byte{
		TableName: slices.Repeat(goldenTable, 2), "frame": goldenFrame, markName: goldenMark, savedName(0x32): goldenSaved,
	} {
		if got, err := dir.Read(name, blockBytes); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s holds %x, want %x: %v", name, got, want, err)
		}
	}
}

func TestVersion1IsRead(t *testing.T) {
	dir := goldenDir(t, goldenFrame)
	if got, err := readTable(dir); err != nil || !reflect.DeepEqual(got, sampleTable) {
		t.Errorf("the table is %+v: %v", got, err)
	}
	if end, err := readMark(dir, salt(sampleTable.Salt)); err != nil || end != 2*blockBytes {
		t.Errorf("the mark is at %d: %v", end, err)
	}
	books, err := Read(dir)
	noError(t, err)
	for name, want := range map[string][]patch{"a": ringPatches, "bc": savedPatches} {
		if got, err := books.accounts[name].patches(dir, books.head); err != nil || books.ringDamaged || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is owed %v, want %v: %v", name, got, want, err)
		}
	}
}

// bodyOf returns a block without its magic, version and checksum.
func bodyOf(block []byte) []byte { return block[16 : len(block)-sumBytes] }

func TestANewerVersionIsRefusedButIsNoDamage(t *testing.T) {
	for name, data := range map[string][]byte{
		TableName:       slices.Repeat(manifest.SealAs(2, tableMagic, bodyOf(goldenTable)), 2),
		markName:        manifest.SealAs(2, markMagic, bodyOf(goldenMark)),
		savedName(0x32): manifest.SealAs(2, savedMagic, bodyOf(goldenSaved)),
	} {
		dir := goldenDir(t, goldenFrame)
		noError(t, dir.Replace(name, data))
		books, err := Read(dir)
		if err == nil {
			_, err = books.accounts["bc"].patches(dir, books.head)
		}
		if !errors.Is(err, manifest.ErrVersion) || errors.Is(err, record.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add(bodyOf(goldenTable))
	f.Fuzz(func(t *testing.T, body []byte) {
		decoded, err := decodeTable(body)
		if err != nil {
			return
		}
		dir := goldenDir(t, goldenFrame)
		noError(t, writeTable(dir, &decoded))
		if again, err := readTable(dir); err != nil || !reflect.DeepEqual(again, decoded) {
			t.Fatalf("wrote %+v, and read %+v: %v", decoded, again, err)
		}
		_, err = Read(dir)
		noError(t, err)
	})
}

func FuzzSavedFile(f *testing.F) {
	f.Add(bodyOf(goldenSaved))
	f.Fuzz(func(t *testing.T, body []byte) {
		if patches, ok := decodePatches(body); ok {
			checkOverlay(t, patches)
		}
	})
}

func FuzzRing(f *testing.F) {
	backwards := slices.Clone(goldenFrame)
	backwards[frameHeaderBytes+27] = 20 // the first entry's position
	f.Add(goldenFrame, bodyOf(goldenMark))
	f.Add(backwards, []byte{})
	f.Fuzz(func(t *testing.T, frame, mark []byte) {
		dir := goldenDir(t, resealed(frame))
		noError(t, dir.Replace(markName, manifest.Seal(markMagic, mark)))
		books, err := Read(dir)
		noError(t, err)
		patches, err := books.accounts["a"].patches(dir, books.head)
		noError(t, err)
		checkOverlay(t, patches)
	})
}

// resealed mends the checksums of a frame's headers, so that fuzzing reaches their fields.
func resealed(frame []byte) []byte {
	frame, s := slices.Clone(frame), salt(sampleTable.Salt)
	if len(frame) >= frameHeaderBytes {
		s.seal(sampleTable.Start, frame[:frameHeaderBytes])
	}
	for at := int64(frameHeaderBytes); at+entryHeaderBytes <= int64(len(frame)); {
		header := frame[at : at+entryHeaderBytes]
		s.seal(sampleTable.Start+at, header)
		at += entryHeaderBytes + int64(binary.BigEndian.Uint32(header[28:]))
	}
	return frame
}

// checkOverlay checks that patches are in order, and that each reads back through an overlay.
func checkOverlay(t *testing.T, patches []patch) {
	file, err := vfs.NewMemory().Create("/segment")
	noError(t, err)
	overlaid, end := Owed{patches: patches}.Overlay(file), int64(0)
	for _, p := range patches {
		got := make([]byte, len(p.bytes))
		if _, err := overlaid.ReadAt(got, p.position); err != nil && !errors.Is(err, io.EOF) || p.position < end || !bytes.Equal(got, p.bytes) {
			t.Fatalf("position %d of %v reads %x: %v", p.position, patches, got, err)
		}
		end = p.end()
	}
}
