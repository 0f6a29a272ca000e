package main

import (
	"image/color"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// curveStyles differ in shape too, for readers who cannot tell the colours apart.
var curveStyles = []draw.GlyphStyle{
	{Color: color.RGBA{G: 0x72, B: 0xb2, A: 0xff}, Shape: draw.CircleGlyph{}},
	{Color: color.RGBA{G: 0x9e, B: 0x73, A: 0xff}, Shape: draw.BoxGlyph{}},
	{Color: color.RGBA{R: 0xd5, G: 0x5e, A: 0xff}, Shape: draw.TriangleGlyph{}},
	{Color: color.RGBA{R: 0xcc, G: 0x79, B: 0xa7, A: 0xff}, Shape: draw.SquareGlyph{}},
	{Color: color.RGBA{R: 0x55, G: 0x55, B: 0x55, A: 0xff}, Shape: draw.RingGlyph{}},
}

// drawCurves writes goodput against offered load, in the format that path ends in.
func drawCurves(curves []curve, path string) error {
	p := newPlot("Goodput on one name: 4 clients, a 2 ms link, 1 ms of work, a context deadline")
	p.X.Label.Text, p.Y.Label.Text = "requests offered a second (log scale)", "holds a second that finished in time"
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.ThumbnailWidth = true, true, 8, 30
	p.Legend.Padding, p.Legend.YOffs, p.Title.Padding = 4, -4, 8
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 0xe4}, color.Gray{Y: 0xe4}
	p.Add(grid)
	for i, c := range curves {
		var xys plotter.XYs
		for j, offered := range c.offered {
			xys = append(xys, plotter.XY{X: max(offered, 1), Y: c.goodput[j]}) // a log scale has no 0
		}
		line, points, err := plotter.NewLinePoints(xys)
		if err != nil {
			return err
		}
		points.GlyphStyle = curveStyles[i%len(curveStyles)]
		points.Radius, line.Color, line.Width = 3.5, points.Color, 2
		name := libKeyhold + " " + c.title
		if !c.ours {
			name, line.Width, line.Dashes = c.title, 1.25, []vg.Length{5, 3}
		}
		p.Add(line, points)
		p.Legend.Add(name, line, points)
	}

	var ticks plot.ConstantTicks
	for power := range 7 {
		for _, digit := range []float64{1, 2, 5} {
			v := digit * math.Pow10(power)
			ticks = append(ticks, plot.Tick{Value: v, Label: number(v)})
		}
	}
	p.Y.Tick.Marker = plot.TickerFunc(func(least, most float64) []plot.Tick {
		ticks := plot.DefaultTicks{}.Ticks(least, most)
		for i, tick := range ticks {
			if !tick.IsMinor() {
				ticks[i].Label = number(tick.Value)
			}
		}
		return ticks
	})
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, ticks
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = p.X.Min/1.2, p.X.Max*1.4, 0, p.Y.Max*1.1
	return p.Save(640, 380, path)
}
