package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// lineInterval is the time between progress lines when the output is not a terminal.
const lineInterval = 5 * time.Second

// Progress shows the progress of a long operation: as a bar on a terminal, and otherwise as periodic lines.
type Progress struct {
	out          io.Writer
	bar          *progressbar.ProgressBar
	total        int
	lastLineTime time.Time
}

// NewProgress returns a Progress for total items. out is normally standard error.
func NewProgress(out io.Writer, total int) *Progress {
	p := &Progress{out: out, total: total, lastLineTime: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions(max(total, 1), progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionThrottle(100*time.Millisecond))
	}
	return p
}

// Set shows doneCount and description.
func (p *Progress) Set(doneCount int, description string) {
	if p.bar != nil {
		p.bar.Describe(EscapeControlCharacters(description))
		_ = p.bar.Set(min(doneCount, p.total)) // This fails only if out cannot be written.
	} else if time.Since(p.lastLineTime) >= lineInterval {
		p.lastLineTime = time.Now()
		fmt.Fprintf(p.out, "%d of %d; %s\n", doneCount, p.total, EscapeControlCharacters(description))
	}
}

// Close erases the bar.
func (p *Progress) Close() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
