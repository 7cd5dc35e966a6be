package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/kauri/kauri/internal/tool/terminal"
)

// Work that ends within one interval never shows a bar.
const progressInterval = 200 * time.Millisecond

// progress is a bar of bytes read. The nil progress shows nothing.
type progress struct {
	read  atomic.Int64
	stop  chan struct{}
	ended sync.WaitGroup

	mu    sync.Mutex // guards bar, shown and the terminal
	bar   *progressbar.ProgressBar
	shown bool
}

// startProgress shows a bar if standard error is a terminal. Any goroutine may
// call the result with the bytes it has just read.
func (o *output) startProgress(verb string, totalBytes int64) (advance func(bytes int64)) {
	o.stopProgress()
	if !terminal.Is(o.Stderr) || totalBytes <= 0 {
		return func(int64) {}
	}
	p := &progress{stop: make(chan struct{}), bar: progressbar.NewOptions64(totalBytes,
		progressbar.OptionSetWriter(o.Stderr), progressbar.OptionSetDescription(verb), progressbar.OptionSetWidth(20),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))}
	p.bar.StartWithoutRender() // the rate counts from now
	p.ended.Go(func() {
		for tick := time.Tick(progressInterval); ; {
			select {
			case <-p.stop:
				return
			case <-tick:
				p.mu.Lock()
				p.shown = true
				_ = p.bar.Set64(min(p.read.Load(), totalBytes-1)) // a live log outgrows its total
				p.mu.Unlock()
			}
		}
	})
	o.bar = p
	return func(bytes int64) { p.read.Add(bytes) }
}

func (o *output) stopProgress() {
	if o.bar != nil {
		close(o.bar.stop)
		o.bar.ended.Wait()
		o.bar.hide(func() {})
		o.bar = nil
	}
}

// hide takes the bar off the terminal while write runs.
func (p *progress) hide(write func()) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.shown {
			p.shown = false
			_ = p.bar.Clear()
		}
	}
	write()
}
